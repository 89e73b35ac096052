"""Making a new plugin's package from the files under templates/."""

import re
import string
from pathlib import Path

from corlbench.plugin.registry import Registry
from corlbench.util.errors import InputError
from corlbench.util.files import require_writable
from corlbench.util.names import require_name

_TEMPLATES = Path(__file__).with_name("templates")


def new_plugin(folder: Path) -> dict[str, str]:
    """Write the package, and return its names."""
    require_name(folder.name, "the plugin's name")
    name = re.sub(r"^corlbench[-_]", "", folder.name).rstrip("-_")
    require_name(name, "the strategy's name")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already")
    registry = Registry()
    if taken := registry.entries["strategy"].get(registry.spelling("strategy", name)):
        raise InputError(f"the strategy name {name!r} is taken by {taken.owner}. Choose another")
    names = {
        "package": folder.name.rstrip("-_"),
        "name": name,
        "module": f"corlbench_{name.lower().replace('-', '_')}",
        "cls": re.sub(r"(?:^|[-_]+)(.)", lambda match: match[1].upper(), name) + "Strategy",
    }
    for template in sorted(_TEMPLATES.rglob("*.template")):
        path = folder / str(template.relative_to(_TEMPLATES).with_suffix("")).replace("MODULE", names["module"])
        require_writable(path.parent)
        path.write_text(string.Template(template.read_text(encoding="utf-8")).substitute(names), encoding="utf-8")
    return names
