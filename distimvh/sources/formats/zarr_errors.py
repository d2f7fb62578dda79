"""The error that both Zarr readers give. It lies apart so that mapping plain chunks never imports the library."""

from distimvh.errors import InputError


def missing_chunk(name: object, key: str) -> InputError:
    return InputError(
        f"{name}: chunk {key} is missing; restore it. Zarr leaves out chunks that hold only the fill value: if that "
        "is the cause, pass --allow-missing-chunks (open_vectors(..., allow_missing_chunks=True))"
    )
