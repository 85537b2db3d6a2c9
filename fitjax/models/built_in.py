"""The built-in models by name, and the one that each kind of data gets by default."""

from typing import Any

from fitjax.models.convolutional import CNN, MiniXception, ResNet, usual_channels
from fitjax.models.dense import MLP, Linear

BUILT_IN: dict[str, Any] = {
    "linear": Linear,
    "mlp": MLP,
    "cnn": CNN,
    "resnet": ResNet,
    "mini_xception": MiniXception,
}


def default_model(kind: str) -> Any:
    return {"table": MLP(), "text": MLP(hidden=(16, 16)), "images": CNN()}[kind]


def completed(model: Any, outputs: int, inputs: tuple[int, ...]) -> Any:
    """A built-in model with the fields that follow from the data. Any other stays as it is."""
    if isinstance(model, Linear | MLP | CNN | ResNet | MiniXception) and model.outputs is None:
        model = model.clone(outputs=outputs)
    if isinstance(model, CNN) and model.hidden is None:
        model = model.clone(hidden=usual_channels(inputs))
    return model
