"""`fedsense withdraw`: taking a person out of all that a site does from now on."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from common.errors import FedsenseError, did_you_mean
from common.names import listing
from common.settings import Settings
from common.store.cache import Cache
from fedsense.fleet.units import STATE_DIR
from fedsense.recordings.files import Person, RecordingFile, by_person
from fedsense.recordings.layout.listing import existing, find_recordings
from fedsense.recordings.layout.participants import person_key
from fedsense.recordings.layout.withdrawn import FILE_NAME, Withdrawn, add_to_list
from fedsense.store.device_state import forget_participants

ON_THE_SERVER = (
    "If a fleet has learnt from them, its coordinator must now run `fedsense fleet remove FLEET_FOLDER SITE "
    "--participant`. That deletes the totals which hold them, and lets their group go on."
)


def _person_named(name: str, people: Sequence[Person]) -> Person:
    found = [each for each in people if person_key(name) in (person_key(each.name), person_key(str(each)))]
    if len(found) > 1:
        raise FedsenseError(f"Several sites have a '{name}'. Write one of: {listing(found)}.")
    if not found:
        names = [person.name for person in people]
        raise FedsenseError(
            f"There is no participant '{name}' among {listing(names)}.{did_you_mean(name, names)} If those "
            "are not the people, add the file-pattern that you train with. Nothing was changed."
        )
    return found[0]


def withdraw(folder: Path, names: Sequence[str], settings: Settings) -> Iterator[str]:
    """Withdraw some people of a site's or a study's folder, and yield what was done."""
    folder = existing(folder, "recordings").absolute()
    if (folder / "policy.toml").exists():
        folder /= "data"
    earlier = {person_key(name) for name in Withdrawn().names_in([folder])}
    if all(person_key(name) in earlier for name in names):
        files: list[RecordingFile] = []
    else:
        listed = find_recordings(folder, settings)
        files = [file for file in (*listed.files, *listed.withdrawn) if file.role == "table"]
    people = by_person(files)
    leaving = [_person_named(name, list(people)) for name in names if person_key(name) not in earlier]
    for person in leaving:
        own = people[person]
        is_at_site = person.participant and all(file.name.startswith(f"{person.device}/") for file in own)
        home = folder / person.device if is_at_site else folder
        add_to_list(home, person.name, own)
        yield f"{person} is withdrawn, by an entry in {home / FILE_NAME}."
        places = listing((shlex.quote(str(file.path)) for file in own), 20)
        yield f"Their recordings are no longer read, and have not been deleted: {places}"
    gone = [*names, *(person.name for person in leaving)]
    staying = [person.name for person in people if person not in leaving]
    Cache(settings.cache_dir).forget(gone, staying)
    for home in (folder.parent, Path(STATE_DIR, "device")) if folder.name == "data" else ():
        Cache(home / "cache").forget(gone, staying)
        forget_participants(home / "state", gone)
    yield "What was computed from them is cleared from the cache. A running device clears its own by itself."
    yield ON_THE_SERVER
