"""The errors that the Zarr readers give. They lie apart so that mapping plain chunks never imports the library."""

from distimvh.errors import InputError


def missing_chunk(name: object, key: str) -> InputError:
    return InputError(
        f"{name}: chunk {key} is missing; restore it. Zarr leaves out chunks that hold only the fill value: if that "
        "is the cause, pass --allow-missing-chunks (open_vectors(..., allow_missing_chunks=True))"
    )


def unknown_encoding(name: object, error: Exception) -> InputError:
    return InputError(
        f"{name}: needs a codec or a data type that is not installed ({str(error)[:200]}); upgrade Zarr or "
        "install the package that provides it, or write the array again as plain numbers with zstd"
    )
