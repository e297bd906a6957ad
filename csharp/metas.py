"""Write the `.meta` files that the Unity package lacks: `python csharp/metas.py`.

Unity skips an asset without one in a package installed from git, and scenes refer to scripts by
the GUID inside. So when you rename a file, move its `.meta` along.
"""

import re
import uuid
from collections import Counter
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "unity_package"
IMPORTERS = {
    ".cs": "MonoImporter",
    ".asmdef": "AssemblyDefinitionImporter",
    ".json": "PackageManifestImporter",
    ".md": "TextScriptImporter",
}


def assets(package):
    """What needs a `.meta`. Unity hides `Samples~` itself, but copies each sample's contents."""
    return [
        path
        for path in sorted(package.rglob("*"))
        if path.suffix != ".meta"
        and not any(part.startswith(".") for part in path.relative_to(package).parts)
        and not (path.is_dir() and "Samples~" in (path.name, path.parent.name))
    ]


def meta_of(asset):
    return asset.with_name(asset.name + ".meta")


def faults(package):
    wanted, present = set(map(meta_of, assets(package))), set(package.rglob("*.meta"))
    guids = {
        meta: "".join(re.findall(r"^guid: ([0-9a-f]{32})$", meta.read_text(), re.MULTILINE))
        for meta in present
    }
    uses = Counter(guids.values())
    found = [("missing", meta) for meta in wanted - present]
    found += [("orphaned", meta) for meta in present - wanted]
    found += [("without one guid", meta) for meta, guid in guids.items() if len(guid) != 32]
    found += [("duplicated", meta) for meta, guid in guids.items() if guid and uses[guid] > 1]
    return sorted(f"{meta.relative_to(package).as_posix()} is {fault}" for fault, meta in found)


def write_missing(package):
    for asset in assets(package):
        if meta_of(asset).exists():
            continue
        lines = ["fileFormatVersion: 2", f"guid: {uuid.uuid4().hex}"]
        lines += ["folderAsset: yes"] * asset.is_dir()
        lines += [IMPORTERS.get(asset.suffix, "DefaultImporter") + ":", "  externalObjects: {}"]
        if asset.suffix == ".cs":
            lines += ["  serializedVersion: 2", "  defaultReferences: []", "  executionOrder: 0"]
            lines += ["  icon: {instanceID: 0}"]
        lines += ["  userData: ", "  assetBundleName: ", "  assetBundleVariant: "]
        meta_of(asset).write_text("\n".join(lines) + "\n", newline="\n")


if __name__ == "__main__":
    write_missing(PACKAGE)
    raise SystemExit("\n".join(faults(PACKAGE)) or 0)
