"""The chains in a file, or in a zip of files."""

import io
import zipfile
import zlib
from typing import Literal

from pydantic import Field

from bayesd.chains.chain import Chain, check_size
from bayesd.chains.hdf5_formats import read_hdf5
from bayesd.chains.text_formats import Files, read_cmdstan, read_getdist, read_tables
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.core.schema import Request


class ChainOptions(Request):
    format: Literal["getdist", "cmdstan", "netcdf", "csv"] = Field(
        description="`getdist` also reads Cobaya's files, and `netcdf` the HDF5 file of emcee.", examples=["csv"]
    )
    burn_in: float = Field(0, ge=0, lt=1, description="The share of each chain's rows to drop from its start.")
    names: str | None = Field(None, max_length=20_000, description="For files that have none, with commas between.")
    root: str | None = Field(None, max_length=500, description="For a zip with several GetDist runs: the one to read.")
    level: float = Field(0.95, gt=0, lt=1, description="The mass of every interval.")


def _files(content: bytes) -> Files:
    if not content.startswith(b"PK"):
        return {"The file": content}
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        # An archive made on macOS has a hidden twin of each file.
        members = [
            it for it in archive.infolist() if not it.is_dir() and not it.filename.rpartition("/")[2].startswith(".")
        ]
        if sum(member.file_size for member in members) > LIMITS.max_unpacked_bytes:
            message = f"The zip unpacks to over {LIMITS.max_unpacked_bytes:,} bytes (the limit max_unpacked_bytes)."
            raise InputError(f"{message} Thin the chains.")
        return {member.filename: archive.read(member) for member in members}
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError, EOFError) as error:
        raise InputError(f"The zip cannot be read: {str(error)[:200]}. Make it again, without a password.") from None


def read_chains(content: bytes, options: ChainOptions) -> list[Chain]:
    files, names = _files(content), [name.strip() for name in options.names.split(",")] if options.names else []
    if options.format == "getdist":
        chains = read_getdist(files, options.root, names)
    elif options.format == "netcdf":
        binary = {name: it for name, it in files.items() if it.startswith(b"\x89HDF")} or files
        chains = [chain for name, it in sorted(binary.items()) for chain in read_hdf5(name, it, names)]
    else:
        chains = read_cmdstan(files) if options.format == "cmdstan" else read_tables(files, names)
    if not chains:
        raise InputError("The zip holds no chains.")
    check_size(sum(variable.values.size for chain in chains for variable in chain.variables.values()))
    first, *others = ({name: variable.axes for name, variable in chain.variables.items()} for chain in chains)
    if any(other != first for other in others):
        raise InputError("The chains have different parameters. Import each run by itself.")
    return chains
