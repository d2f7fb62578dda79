"""Small text tables of vectors in many layouts, each with the values that it holds."""

import csv
import io

TITLES = [
    "Export",
    "Export of May",
    "Export of 3 May",
    "Sent in May, by Ann",
    "# made by a script",
    "Run 7",
    "Data (2024)",
]
HEADINGS = [None, None, "e{}", "{}", "width_{}x", "V{}"]
IDS = {"text": "doc-{}".format, "counted": str, "scattered": lambda row: str(900 - 37 * row)}


def generated_table(rng):
    """Return a table's text and its vectors. A table without a header has no numbers besides its vectors."""
    n_rows, dim, separator = rng.choice([1, 2, 3, 12]), rng.choice([2, 3, 4, 9]), rng.choice(",;\t ")
    step = rng.choice([1, 0.25, 0.25])
    vectors = [[(2 * rng.randrange(-20, 60) + 1) * step for _ in range(dim)] for _ in range(n_rows)]
    heading, ids = rng.choice(HEADINGS), rng.choice([None, *IDS])
    mark = rng.choice(".,") if separator in ";\t" else "."
    rows = [[str(value).replace(".", mark) for value in vector] for vector in vectors]
    header = [heading.format(column) for column in range(dim)] if heading else None
    if separator != " " and rng.random() < 0.2:
        rows, header = [[str(vector)] for vector in vectors], header and ["embedding"]
    if ids and (header or ids == "text"):
        rows = [[IDS[ids](number), *row] for number, row in enumerate(rows)]
        header = header and [rng.choice(["id", "ID", "" if separator != " " else "id"]), *header]
    if separator != " " and rng.random() < 0.2:
        rows, header = [[*row, rng.choice(["new", "old, worn", "a;b"])] for row in rows], header and [*header, "note"]
    lines = [header, *rows] if header else rows
    writer = csv.writer(out := io.StringIO(), delimiter=separator, lineterminator=rng.choice(["\n", "\r\n"]))
    for title in rng.sample(TITLES, rng.choice([0, 0, 1, 2])):
        if separator == " " or title.startswith("#") or rng.random() < 0.5:
            out.write(f"{title}\n")
        else:
            writer.writerow([title] + [""] * (len(rows[0]) - 1))
        out.write(rng.choice(["", "\n"]))
    writer.writerows(lines)
    return out.getvalue(), vectors
