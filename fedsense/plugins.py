"""Finding what other packages add. Only the plug-in that is asked for is imported."""

from typing import TypeVar

from common.errors import FedsenseError

METHODS_GROUP, DATASETS_GROUP = "fedsense.methods", "fedsense.datasets"
T = TypeVar("T")


def plugin_names(group: str) -> list[str]:
    """Return the names of the installed plug-ins of a kind."""
    from importlib.metadata import entry_points

    return sorted(entry_points(group=group).names)


def load_plugin(group: str, name: str, base: type[T]) -> type[T] | None:
    """Return the class that an installed package gives that name, or None if none does."""
    from importlib.metadata import entry_points

    points = {point.value: point for point in entry_points(group=group, name=name)}
    if len(points) > 1:
        raise FedsenseError(
            f"Several plug-ins are called '{name}': {', '.join(points)}. Uninstall all but one."
        )
    for point in points.values():
        owner = f"The plug-in '{name}' ({point.value}, from {point.dist.name if point.dist else group})"
        try:
            found = point.load()
        except (Exception, SystemExit) as error:  # it may do anything when imported
            raise FedsenseError(f"{owner} cannot be loaded: {type(error).__name__}: {error}") from None
        if not (isinstance(found, type) and issubclass(found, base)):
            raise FedsenseError(f"{owner} is not a subclass of fedsense.extend.{base.__name__}.")
        if lacking := sorted(getattr(found, "__abstractmethods__", ())):
            raise FedsenseError(f"{owner} must define: {', '.join(lacking)}.")
        return found
    return None
