"""The start of the program that tests call from their own process: it unpacks an episode's files, so that they can be imported."""


def _unpack(files: "list[tuple[str, str]]") -> None:
    import binascii
    import os
    import sys

    for name, content in files:
        path = binascii.a2b_base64(name)
        os.makedirs(os.path.dirname(path) or b".", exist_ok=True)
        with open(path, "wb") as file:
            file.write(binascii.a2b_base64(content))
    sys.path.insert(0, "")
    # This program has that name, and the episode's module may too.
    if os.path.exists("solution.py") or os.path.isdir("solution"):
        del sys.modules["solution"]


def _take(module: str, names: str) -> None:
    """As `from module import names`, from whichever folder has the module. A name that it lacks stays undefined."""
    import importlib
    import os
    import sys

    top = module.split(".")[0]
    homes = [folder for folder, folders, files in os.walk(".") if top in folders or f"{top}.py" in files]
    sys.path += sorted(homes, key=lambda folder: (len(folder), folder))
    __import__(module, fromlist=names.split())
    found = importlib.import_module(module)
    public = getattr(found, "__all__", [name for name in vars(found) if name[0] != "_"]) if "*" in names else []
    globals().update({name: getattr(found, name) for name in [*names.split(), *public] if hasattr(found, name)})
    for value in vars(found).values():
        # The tests know the program's exceptions under this module.
        if isinstance(value, type) and issubclass(value, Exception) and value.__module__.split(".")[0] == top:
            value.__module__ = "solution"
