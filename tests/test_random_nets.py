"""Random nets with fan-out, in-place layers and shared weights: the tuned plan must equal the plain one."""

import pytest
import torch
from hypothesis import given, settings, strategies as st

from tests.building import assert_near, feed, layer, net_of, randomised

SAME_SHAPE = [
    # With the usual eps, a channel that is nearly constant would have its rounding multiplied by 300.
    ("BatchNorm", "batch_norm_param { eps: 0.5 }"),
    ("BatchNorm", "batch_norm_param { eps: 0.5 use_global_stats: false }"),
    ("Scale", "scale_param { bias_term: true }"),
    ("Scale", "scale_param { num_axes: 0 }"),
    ("Bias", ""),
    ("Power", "power_param { scale: -0.5 shift: 0.25 }"),
    ("ReLU", ""),
    ("ReLU", "relu_param { negative_slope: 0.1 }"),
    ("PReLU", ""),
    ("PReLU", "prelu_param { channel_shared: true }"),
    ("Sigmoid", ""),
    ("TanH", ""),
    ("Swish", ""),
    ("Clip", "clip_param { min: -0.5 max: 0.7 }"),
    ("Dropout", ""),
    ("LRN", "lrn_param { local_size: 3 }"),
    ("Pooling", "pooling_param { pool: MAX kernel_size: 3 pad: 1 }"),
    ("Pooling", "pooling_param { pool: AVE kernel_size: 3 pad: 1 }"),
]
EDITS = [
    lambda blob: blob.data.mul_(-0.5 if blob.data.ndim > 1 else 1.5),
    lambda blob: blob.data.data.add_(0.25),
    lambda blob: blob.data.view(-1)[:1].fill_(0.75),
    lambda blob: torch._foreach_add_([blob.data], 0.125),
    lambda blob: setattr(blob, "data", blob.data.cpu().numpy() * 1.25),
]


class Builder:
    """Keeps every blob at the input's height and width, so that any two can meet."""

    def __init__(self, draw):
        self.draw, self.channels, self.read = draw, {"x": 4}, set()
        self.lines = ["force_backward: true", feed("x", 2, 4, 6, 6)]

    def add(self, kind, bottoms, channels, settings="", tops=1):
        name = f"layer{len(self.lines)}"
        in_place = bottoms[0] not in self.read and channels == self.channels[bottoms[0]] and self.draw(st.booleans())
        names = [bottoms[0] if in_place else name, *(f"{name}_{index}" for index in range(1, tops))]
        self.read = (self.read | set(bottoms)) - set(names)
        for top in names:
            self.channels[top] = channels
        self.lines.append(layer(kind, name, " ".join(bottoms), " ".join(names), settings))
        return names[0]

    def grow(self, blob):
        draw, channels = self.draw, self.channels[blob]
        kind = draw(st.sampled_from(["filter"] * 3 + ["same"] * 5 + ["merge"] * 2 + ["concat", "slice", "split"]))
        if kind == "filter":
            outputs, kernel = draw(st.sampled_from([4, 8])), draw(st.sampled_from([1, 3]))
            group = draw(st.sampled_from([each for each in (1, 1, 2, 4) if channels % each == 0]))
            kind = draw(st.sampled_from(["Convolution"] * 3 + ["Deconvolution"]))
            shared = f'param {{ name: "{kind, channels, outputs, kernel, group}" }}' * draw(st.booleans())
            block = f"num_output: {outputs} kernel_size: {kernel} pad: {kernel // 2} group: {group}"
            block += f" bias_term: {draw(st.booleans())}"
            return self.add(kind, [blob], outputs, f"{shared} convolution_param {{ {block} }}")
        if kind == "merge":
            other = draw(st.sampled_from([name for name, count in self.channels.items() if count == channels]))
            block = draw(st.sampled_from(["", "", "operation: MAX", "operation: PROD", "coeff: 1 coeff: -1"]))
            return self.add("Eltwise", draw(st.permutations([blob, other])), channels, f"eltwise_param {{ {block} }}")
        if kind == "concat" and channels < 16:
            other = draw(st.sampled_from(list(self.channels)))
            return self.add("Concat", [blob, other], channels + self.channels[other])
        if kind == "slice" and channels % 2 == 0:
            return self.add("Slice", [blob], channels // 2, tops=2)
        if kind == "split":
            return self.add("Split", [blob], channels, tops=2)
        kind, settings = draw(st.sampled_from(SAME_SHAPE))
        return self.add(kind, [blob], channels, settings)


@st.composite
def prototxts(draw):
    builder, blob = Builder(draw), "x"
    for _ in range(draw(st.integers(2, 14))):
        blob = builder.grow(blob if draw(st.integers(0, 3)) else draw(st.sampled_from(list(builder.channels))))
    if draw(st.booleans()):
        builder.lines += [
            layer("Pooling", "pooled", blob, settings="pooling_param { pool: AVE global_pooling: true }"),
            layer(
                "InnerProduct",
                "fc",
                "pooled",
                settings=f"inner_product_param {{ num_output: 5 transpose: {draw(st.booleans())} }}",
            ),
            layer("Scale", "fc_scale", "fc", "fc"),
            layer("ReLU", "fc_relu", "fc", "fc"),
        ]
    return builder.lines


SHAPES = st.tuples(st.integers(2, 3), st.just(4), st.integers(3, 9), st.integers(3, 9))


@pytest.mark.parametrize("phase", ["test", "train"])
def test_every_blob_is_the_same_on_both_plans_through_edits_and_new_sizes(phase, device):
    @settings(max_examples=100 if phase == "test" else 30)
    @given(prototxts(), st.data())
    def check(lines, data):
        nets = [randomised(net_of(*lines, phase=phase, tuned=tuned, device=device)) for tuned in (True, False)]
        for call in range(4):
            torch.manual_seed(call)
            x, outputs = torch.randn(data.draw(SHAPES)), []
            for net in nets:
                torch.manual_seed(call)
                outputs.append(net.forward(x=x))
            for name, expected in outputs[1].items():
                assert_near(outputs[0][name], expected, 3e-4)
            # Edited before blobs are read: a replay must use the weights as they were.
            for name in data.draw(st.sets(st.sampled_from(list(nets[0].params)))) if nets[0].params else ():
                edit = data.draw(st.sampled_from(EDITS))
                for net in nets:
                    edit(net.params[name][0])
            # Reading a blob keeps it out of later fusions, so the first calls read none.
            for name in nets[0].blobs if call >= 2 else ():
                assert_near(nets[0].blobs[name].data, nets[1].blobs[name].data, 3e-4)

    check()


def test_gradients_in_the_test_phase_do_not_depend_on_the_plan(device):
    @settings(max_examples=30)
    @given(prototxts(), SHAPES)
    def check(lines, shape):
        tuned, plain = (randomised(net_of(*lines, tuned=each, device=device)) for each in (True, False))
        x = torch.randn(shape)
        tuned.forward(x=x)
        diffs = {name: torch.randn_like(top) for name, top in plain.forward(x=x).items()}
        tuned.backward(**diffs)
        plain.backward(**diffs)
        for name in plain.blobs:
            assert_near(tuned.blobs[name].diff, plain.blobs[name].diff)
        for ours, theirs in zip(tuned.weights.values(), plain.weights.values(), strict=True):
            assert_near(ours.diff, theirs.diff)

    check()
