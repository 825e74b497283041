"""`fedsense review`."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated

import typer

from common.errors import FedsenseError
from fedsense.commands.options import ModelAndFolder, model_and_folder


def review(
    words: ModelAndFolder,
    port: Annotated[
        int, typer.Option(min=0, max=65_535, help="Default: any that is free.", show_default=False)
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page, or only print its address.")] = True,
) -> None:
    """See the signal in your browser, and label it. With a model, it leads you to what is worth labelling."""
    import threading
    import webbrowser

    from fedsense.model.model import load_model
    from fedsense.model.reading import open_study, plain_study
    from fedsense.review.desk import Desk
    from fedsense.review.marks import FILE_NAME
    from fedsense.review.names import named_path, write_named
    from fedsense.review.server import ReviewServer

    path, folder, overrides = model_and_folder(words)
    model = load_model(path) if path else None
    if model and not model._stored.arrays:
        raise FedsenseError("An ONNX file cannot offer stretches. Give the model that it came from.")
    study = open_study(model._stored, folder, overrides) if model else plain_study(folder, overrides)

    def name_clusters(voted: dict[int, str]) -> None:
        assert model is not None and path is not None
        names = tuple(voted.get(cluster, name) for cluster, name in enumerate(model._stored.names))
        write_named(path, replace(model._stored, names=names), named_path(path))

    with ReviewServer(Desk(study, model, name_clusters), port) as server:
        print(
            f"Open {server.address}\nLabels go into {FILE_NAME}, beside the recordings. Stop with Ctrl-C.",
            flush=True,
        )
        if browser:
            threading.Thread(target=webbrowser.open, args=(server.address,), daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.serve_forever()
