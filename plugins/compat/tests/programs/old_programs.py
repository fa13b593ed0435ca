"""Programs as pycaffe's users write them. Each returns its results by name.

This runs on BVLC Caffe too, and so on Python 3.6. There, `python old_programs.py` writes recorded.npz.
"""

import os
import tempfile

import numpy as np
from google.protobuf import text_format

import caffe
from caffe import layers as L, params as P
from caffe.coord_map import crop
from caffe.proto import caffe_pb2

HERE = os.path.dirname(os.path.abspath(__file__))
FASHION = os.path.join(HERE, "../../../../examples/fashion/")
DEPLOY, WEIGHTS = FASHION + "deploy.prototxt", FASHION + "fashion.caffemodel"
IMAGES = [FASHION + f"images/test_0{number}.png" for number in (0, 1, 2)]


def noise(*shape):
    return np.random.RandomState(sum(shape)).uniform(-1, 1, shape).astype("f4")


def written(message, name="net.prototxt"):
    with open(name, "w") as file:
        file.write(str(message))
    return name


def deploy():
    with open(DEPLOY) as file:
        return text_format.Merge(file.read(), caffe_pb2.NetParameter())


def with_noise(net):
    for blobs in net.params.values():
        for blob in blobs:
            blob.data[...] = noise(*blob.data.shape) / 2
    return net


def classify():
    net = caffe.Net(DEPLOY, WEIGHTS, caffe.TEST)
    transformer = caffe.io.Transformer({"data": net.blobs["data"].data.shape})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_raw_scale("data", 255)
    transformer.set_mean("data", np.array([3.0]))
    transformer.set_input_scale("data", 1 / 256)
    images = np.array([transformer.preprocess("data", caffe.io.load_image(path, color=False)) for path in IMAGES])
    net.blobs["data"].reshape(2, 1, 28, 28)
    return {"prob": net.forward_all(data=images)["prob"]}


def colour_preprocessing():
    transformer = caffe.io.Transformer({"data": (1, 3, 4, 5)})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_channel_swap("data", (2, 0, 1))
    transformer.set_mean("data", noise(3, 4, 5))
    blob = transformer.preprocess("data", noise(4, 5, 3))
    crops = caffe.io.oversample([noise(6, 9, 3)], (4, 5))
    return {"blob": blob, "back": transformer.deprocess("data", blob), "crops": crops}


def inner_blobs():
    net = caffe.Net(DEPLOY, WEIGHTS, caffe.TEST)
    data, pooled = net.blobs["data"].data, net.blobs["pool2"].data
    data[...] = noise(1, 1, 28, 28)
    net.forward()
    first = pooled.copy()
    data *= 0.5
    code = net.forward(blobs=["code"])["code"].copy()
    results = {"first": first, "second": pooled.copy(), "code": code}
    results["branch"] = net.blobs["pool1_pool1_0_split_1"].data.copy()
    net.blobs["pool1"].data[...] = 0.25
    results["from_middle"] = net.forward(start="pool1_pool1_0_split", end="logits")["logits"]
    return results


def listing():
    net = caffe.Net(DEPLOY, WEIGHTS, caffe.TEST)
    net.blobs["data"].reshape(3, 1, 32, 36)
    net.reshape()
    layers = [(name, layer.type, net.bottom_names[name], net.top_names[name]) for name, layer in net.layer_dict.items()]
    blobs = [(name, tuple(blob.shape), blob.count, blob.width) for name, blob in net.blobs.items()]
    weights = [(name, [blob.data.shape for blob in each]) for name, each in net.params.items()]
    return {"text": np.array(repr([layers, blobs, weights, net.inputs, net.outputs]))}


def surgery():
    net = caffe.Net(DEPLOY, WEIGHTS, caffe.TEST)
    data, filters = noise(1, 1, 28, 28), net.params["conv1"][0].data
    before = net.forward(data=data)["prob"].copy()
    filters[::2] = 0
    net.params["fine/scale"][1].data[...] += 0.5
    after = net.forward(data=data)["prob"].copy()
    net.save("edited.caffemodel")
    with open("edited.caffemodel", "rb") as file:
        saved = caffe_pb2.NetParameter.FromString(file.read())
    facts = [(x.name, x.type, list(x.bottom), list(x.convolution_param.kernel_size), x.phase) for x in saved.layer]
    again = caffe.Net(DEPLOY, "edited.caffemodel", caffe.TEST).forward(data=data)["prob"]
    stored = caffe.io.blobproto_to_array(saved.layer[1].blobs[0])
    return {"before": before, "after": after, "again": again, "stored": stored, "text": np.array(repr(facts))}


def deep_dream():
    model = deploy()
    model.force_backward = True
    net = caffe.Classifier(written(model), WEIGHTS)
    source, results = net.blobs["data"], {}
    for end, size in (("mixed", 20), ("fine/relu", 31), ("pool1", 24)):
        target = net.blobs[net.top_names[end][0]]
        source.reshape(1, 1, size, size)
        source.data[0] = noise(1, size, size)
        for _ in range(3):
            net.forward(end=end)
            target.diff[:] = target.data
            net.backward(start=end)
            source.data[:] += 0.01 / np.abs(source.diff[0]).mean() * source.diff[0]
        results[end] = source.data.copy()
    return results


def saliency():
    model = deploy()
    model.force_backward = True
    net = caffe.Net(written(model), WEIGHTS, caffe.TEST)
    net.forward(data=noise(1, 1, 28, 28))
    diffs = net.backward(diffs=["pool2"], prob=noise(1, 10))
    return dict(diffs, filters=net.params["wide"][0].diff)


def branches():
    n = caffe.NetSpec()
    n.x = L.Input(shape={"dim": [2, 3]})
    n.fit = L.InnerProduct(n.x, num_output=3, loss_weight=0.5)
    n.left = L.TanH(n.fit)
    n.sum = L.Eltwise(n.left, n.fit, n.fit, coeff=[1, 2, 3])
    model = n.to_proto()
    model.force_backward = True
    net = with_noise(caffe.Net(written(model), caffe.TEST))
    outputs = {name: top.copy() for name, top in net.forward(x=noise(2, 3)).items()}
    net.blobs["sum"].diff[...] = noise(2, 3) + 1
    net.backward()
    results = {name: blob.diff.copy() for name, blob in net.blobs.items()}
    net.blobs["fit_fit_0_split_1"].diff[...] = 7
    net.backward(start="fit_fit_0_split")
    results["edited"] = net.blobs["x"].diff.copy()
    net.blobs["fit_fit_0_split_3"].data[...] = 1
    results["shared"] = net.forward(start="left")["sum"]
    facts = [list(net.blob_loss_weights.items()), net.outputs]
    return dict(results, loss=outputs["fit_fit_0_split_0"], text=np.array(repr(facts)))


class Batches(caffe.Layer):
    def setup(self, bottom, top):
        self.calls, self.size = 0, int(self.param_str)

    def reshape(self, bottom, top):
        top[0].reshape(self.size + self.calls % 2, 4)
        top[1].reshape(self.size + self.calls % 2, 2)

    def forward(self, bottom, top):
        self.calls += 1
        top[0].data[...] = noise(*top[0].data.shape) * self.calls / 4
        top[1].data[...] = top[0].data[:, :2] ** 2


class Gain(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(2)
        self.blobs[0].data[...] = [1.5, 0.5]

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * self.blobs[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += (top[0].diff * bottom[0].data).sum(0)
        bottom[0].diff[...] = top[0].diff * self.blobs[0].data


class EuclideanLoss(caffe.Layer):
    """Named as a built-in type is, and three times as large."""

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def setup(self, bottom, top):
        pass

    def forward(self, bottom, top):
        self.difference = bottom[0].data - bottom[1].data
        top[0].data[...] = 1.5 * np.sum(self.difference**2) / bottom[0].num

    def backward(self, top, propagate_down, bottom):
        self.asked = list(propagate_down)
        bottom[0].diff[...] = 3 * top[0].diff * self.difference / bottom[0].num


def python_layers():
    n = caffe.NetSpec()
    n.x, n.y = L.Python(module="old_programs", layer="Batches", param_str="3", ntop=2)
    n.fit = L.InnerProduct(n.x, num_output=2, weight_filler={"value": 0.1})
    n.gain = L.Python(n.fit, module="old_programs", layer="Gain")
    n.loss = L.Python(n.gain, n.y, module="old_programs", layer="EuclideanLoss", loss_weight=0.5)
    settings = caffe_pb2.SolverParameter(net=written(n.to_proto()), base_lr=0.1, lr_policy="fixed", momentum=0.9)
    solver, losses = caffe.SGDSolver(written(settings, "solver.prototxt")), []
    for _ in range(5):
        solver.step(1)
        losses.append(solver.net.blobs["loss"].data.copy())
    results = {name: solver.net.params[name][0].data for name in ("fit", "gain")}
    counts = [solver.net.layers[0].calls, solver.iter, *solver.net.layers[-1].asked]
    return dict(results, losses=np.array(losses), counts=np.array(counts), update=solver.net.params["fit"][0].diff)


def train(inputs, **settings):
    n = caffe.NetSpec()
    n.data, n.label = inputs
    n.conv = L.Convolution(n.data, num_output=3, kernel_size=3, param=[{"lr_mult": 1}, {"lr_mult": 2}])
    n.pool = L.Pooling(L.ReLU(n.conv, in_place=True), pool=P.Pooling.AVE, kernel_size=2, stride=2)
    n.score = L.InnerProduct(n.pool, num_output=3)
    n.loss = L.SoftmaxWithLoss(n.score, n.label)
    settings = caffe_pb2.SolverParameter(net=written(n.to_proto()), base_lr=0.05, lr_policy="fixed", **settings)
    solver = caffe.get_solver(written(settings, "solver.prototxt"))
    with_noise(solver.net)
    return solver


def results_of(solver, steps):
    solver.step(steps)
    return {"filters": solver.net.params["conv"][0].data, "loss": solver.net.blobs["loss"].data}


def training_from_memory():
    solver = train(L.MemoryData(batch_size=2, channels=1, height=6, width=6, ntop=2), type="Adam", iter_size=2)
    solver.net.set_input_arrays(noise(6, 1, 6, 6), np.arange(6, dtype="f4") % 3)
    return results_of(solver, 4)


def training_through_dummy_data():
    solver = train(L.DummyData(shape=[{"dim": [2, 1, 6, 6]}, {"dim": [2]}], ntop=2))
    solver.net.blobs["label"].data[...] = [1, 2]

    def feed():
        solver.net.blobs["data"].data[...] = noise(2, 1, 6, 6) * (1 + solver.iter)

    solver.add_callback(feed, lambda: None)
    return results_of(solver, 3)


def training_from_lmdb():
    import lmdb

    with lmdb.open("database") as database, database.begin(write=True) as transaction:
        for index, image in enumerate((noise(5, 1, 6, 6) * 127 + 127).astype(np.uint8)):
            transaction.put(b"%08d" % index, caffe.io.array_to_datum(image, index % 3).SerializeToString())
    source = L.Data(source="database", backend=P.Data.LMDB, batch_size=2, transform_param={"scale": 1 / 255}, ntop=2)
    return results_of(train(source, momentum=0.9), 4)


def specification():
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [1, 3, 20, 20]})
    down = L.Convolution(n.data, kernel_size=3, stride=2, pad=5, num_output=4, weight_filler={"type": "xavier"})
    n.left, n.right = L.Slice(L.ReLU(down, in_place=True), ntop=2, include={"phase": caffe.TEST})
    n.quiet = L.Silence(n.right, ntop=0)
    n["up"] = L.Deconvolution(down, convolution_param={"num_output": 1, "kernel_size": 5, "stride": 2})
    n.score = crop(n.up, n.data)
    return {"text": np.array(str(n.to_proto()))}


PROGRAMS = [
    classify,
    colour_preprocessing,
    inner_blobs,
    listing,
    surgery,
    deep_dream,
    saliency,
    branches,
    python_layers,
    training_from_memory,
    training_through_dummy_data,
    training_from_lmdb,
    specification,
]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        found = {f"{each.__name__}:{name}": np.array(x) for each in PROGRAMS for name, x in each().items()}
    np.savez_compressed(os.path.join(HERE, "recorded.npz"), **found)
