"""The nets of the training benchmark, each as a prototxt and as one would write it by hand in PyTorch."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

FASHION = Path(__file__).parents[1] / "examples/fashion"
_RESNET_STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))


@dataclass(frozen=True)
class TrainingNet:
    layers: Callable[[], Iterator[str]]
    """From the blob `data` to the blob `scores`."""
    by_hand: Callable[[], nn.Module]
    image: tuple[int, int, int]
    batch: int


def _layer(kind: str, name: str, *bottoms: str, top: str = "", settings: str = "") -> str:
    wires = "".join(f'bottom: "{bottom}" ' for bottom in bottoms)
    return f'layer {{ name: "{name}" type: "{kind}" {wires}top: "{top or name}" {settings} }}'


def _convolution(name: str, bottom: str, outputs: int, kernel: int, more: str = "") -> str:
    settings = f'num_output: {outputs} kernel_size: {kernel} {more} weight_filler {{ type: "msra" }}'
    return _layer("Convolution", name, bottom, settings=f"convolution_param {{ {settings} }}")


def _inner_product(name: str, bottom: str, outputs: int) -> str:
    settings = f'inner_product_param {{ num_output: {outputs} weight_filler {{ type: "xavier" }} }}'
    return _layer("InnerProduct", name, bottom, settings=settings)


def _pooling(name: str, bottom: str, settings: str) -> str:
    return _layer("Pooling", name, bottom, settings=f"pooling_param {{ {settings} }}")


def _normalised(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


def lenet_layers() -> Iterator[str]:
    for index, (bottom, outputs) in enumerate((("data", 20), ("pool1", 50)), 1):
        yield _convolution(f"conv{index}", bottom, outputs, 5)
        yield _pooling(f"pool{index}", f"conv{index}", "kernel_size: 2 stride: 2")
    yield _inner_product("ip1", "pool2", 500)
    yield _layer("ReLU", "relu1", "ip1", top="ip1")
    yield _inner_product("scores", "ip1", 10)


def lenet() -> nn.Module:
    features = (nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.Flatten())
    return nn.Sequential(*features, nn.Linear(800, 500), nn.ReLU(inplace=True), nn.Linear(500, 10))


def fashion_layers() -> Iterator[str]:
    layers = re.findall(r"(?ms)^layer \{.*?^\}", (FASHION / "train_val.prototxt").read_text(encoding="utf-8"))
    return (layer for layer in layers if '"label"' not in layer)


class FashionNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(_normalised(1, 16, 3), nn.ReLU(True), nn.MaxPool2d(2))
        self.fine, self.wide = (_normalised(16, *size).append(nn.ReLU(True)) for size in ((24, 3), (8, 5)))
        self.trunk = nn.Sequential(nn.MaxPool2d(2), _normalised(32, 48, 3), nn.ReLU(True))
        self.pyramid = nn.ModuleList([nn.MaxPool2d(7), nn.MaxPool2d(4, padding=1)])
        self.head = nn.Sequential(
            nn.Linear(240, 128), nn.ReLU(True), nn.Linear(128, 48), nn.Sigmoid(), nn.Linear(48, 10)
        )

    def forward(self, images: Tensor) -> Tensor:
        stem = self.stem(images)
        trunk = self.trunk(torch.cat([self.fine(stem), self.wide(stem)], 1))
        scores: Tensor = self.head(torch.cat([pool(trunk).flatten(1) for pool in self.pyramid], 1))
        return scores


def resnet_layers() -> Iterator[str]:
    def normalised(name: str, bottom: str, outputs: int, kernel: int, stride: int, relu: bool) -> Iterator[str]:
        yield _convolution(name, bottom, outputs, kernel, f"stride: {stride} pad: {kernel // 2} bias_term: false")
        yield _layer("BatchNorm", f"{name}/bn", name, top=name)
        yield _layer("Scale", f"{name}/scale", name, top=name, settings="scale_param { bias_term: true }")
        if relu:
            yield _layer("ReLU", f"{name}/relu", name, top=name)

    yield from normalised("conv1", "data", 64, 7, 2, True)
    yield _pooling(bottom := "pool1", "conv1", "kernel_size: 3 stride: 2")
    for width, blocks in _RESNET_STAGES:
        for block in range(blocks):
            name, stride = f"res{width}_{block}", 2 if block == 0 and width > 64 else 1
            yield from normalised(f"{name}/a", bottom, width, 1, stride, True)
            yield from normalised(f"{name}/b", f"{name}/a", width, 3, 1, True)
            yield from normalised(f"{name}/c", f"{name}/b", 4 * width, 1, 1, False)
            if block == 0:
                yield from normalised(f"{name}/skip", bottom, 4 * width, 1, stride, False)
            yield _layer("Eltwise", name, bottom if block else f"{name}/skip", f"{name}/c")
            yield _layer("ReLU", f"{name}/relu", name, top=(bottom := name))
    yield _pooling("pool5", bottom, "pool: AVE global_pooling: true")
    yield _inner_product("scores", "pool5", 1000)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        narrow = (_normalised(inputs, width, 1, stride), nn.ReLU(True), _normalised(width, width, 3), nn.ReLU(True))
        self.branch = nn.Sequential(*narrow, _normalised(width, 4 * width, 1))
        self.skip = nn.Identity() if inputs == 4 * width else _normalised(inputs, 4 * width, 1, stride)

    def forward(self, images: Tensor) -> Tensor:
        return torch.relu_(self.branch(images) + self.skip(images))


def resnet() -> nn.Module:
    modules, inputs = nn.Sequential(_normalised(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, ceil_mode=True)), 64
    for width, blocks in _RESNET_STAGES:
        for block in range(blocks):
            modules.append(Bottleneck(inputs, width, 2 if block == 0 and width > 64 else 1))
            inputs = 4 * width
    return modules.extend(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000)))


NETS = {
    "lenet": TrainingNet(lenet_layers, lenet, (1, 28, 28), 64),
    "fashionnet": TrainingNet(fashion_layers, FashionNet, (1, 28, 28), 64),
    "resnet50": TrainingNet(resnet_layers, resnet, (3, 224, 224), 8),
}
