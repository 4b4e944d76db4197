"""Loads the model that the supervisor asks for, and then runs the loop."""

import selectors
from typing import TYPE_CHECKING

from stillskip.errors import ModelError, StillskipError
from stillskip.models import Checkpoint, family_of
from stillskip.pipeline.device.links import Links, SupervisorChannel
from stillskip.pipeline.messages import Load
from stillskip.runtime import release_memory
from stillskip.runtime.process import loading_for_good

if TYPE_CHECKING:
    from stillskip.pipeline.device.encoder import Encoder


def wait_for_load(supervisor: SupervisorChannel) -> Load:
    with selectors.DefaultSelector() as selector:
        selector.register(supervisor, selectors.EVENT_READ)
        while not (messages := supervisor.receive()):
            selector.select()
    (load,) = messages
    assert isinstance(load, Load)
    return load


def load_encoder(load: Load) -> "Encoder":
    """Warmed up."""
    checkpoint = Checkpoint(load.model, load.revision, load.secrets)
    family_of(checkpoint)  # an unsupported model is refused before the seconds that torch takes to load
    with loading_for_good():
        import torch

        from stillskip.models.precision import choose_device, default_threads
        from stillskip.pipeline.device.encoder import Encoder

    device = choose_device(load.device)
    torch.set_num_threads(load.threads or default_threads(device))
    try:
        encoder = Encoder(checkpoint, str(device), load.dtype, load.cache_bytes)
    except torch.OutOfMemoryError:
        raise ModelError(f"the tower of {checkpoint.name} does not fit in the device's free memory") from None
    release_memory()
    return encoder


def serve(supervisor: SupervisorChannel, descriptors: list[int]) -> None:
    load = wait_for_load(supervisor)
    try:
        encoder = load_encoder(load)
    except StillskipError as error:
        return supervisor.send(error)
    from stillskip.pipeline.device.loop import DeviceLoop

    supervisor.send(encoder.describe())
    loop = DeviceLoop(encoder, Links(supervisor, *descriptors), load.pack_files)
    while True:
        loop.turn()
