"""All that knows an older format. It turns what formats 1 and 2 stored into the objects of the newest format.

When an index is opened:
    `manifests`   the manifest, its file of tombstones and its recall curve
    `readings`    the options with which a batch's source was read
When vectors are read:
    `originals`   a part for each file and a digest for each row, which format 1 did not store
    `parts`       which files of a folder a batch consists of
    `proof`       the one pass over a source that proves the batch's checksum, and yields both
When rows are added:
    `folders`     the parts that an added folder is compared with
    `baseline`    the drift baseline

Each module lies at the height of the code that it serves, so this file imports none of them.
"""
