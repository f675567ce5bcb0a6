"""Finds installed fonts for the characters that Matplotlib's own font lacks, such as Chinese or Thai."""

from contextlib import suppress

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font


def families_for(characters: set[int]) -> list[str]:
    """Some of the characters may be in none of them."""
    families, missing = [], set(characters)
    # Matplotlib's own list is made once, and so misses fonts that were installed later.
    for path in sorted(font_manager.findSystemFonts(), key=lambda path: ("Sans" not in path, "Reg" not in path, path)):
        with suppress(OSError, RuntimeError, NotImplementedError):  # not every file is a font that it can draw
            font = FT2Font(path)
            if found := {code for code in missing if font.get_char_index(code)}:
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                if not (missing := missing - found):
                    break
    return families
