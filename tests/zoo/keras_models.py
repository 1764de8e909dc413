import os

import jax

from tests.zoo.entry import random_like, register

ENTRIES = []
entry = register(ENTRIES, "Keras")


def build(make, *shape):
    """A layer or a model with random weights, made from the `keras` module."""
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    with keras.StatelessScope(initialize_variables=False):
        model = make(keras)
        if shape:
            model = keras.Sequential([keras.Input(shape), model])
    trainable, other = (
        random_like([jax.ShapeDtypeStruct(v.shape, v.dtype) for v in variables])
        for variables in (model.trainable_variables, model.non_trainable_variables)
    )
    keras.backend.clear_session(free_memory=False)
    return lambda x: model.stateless_call(trainable, other, x)[0]


def application(name, **options):
    options |= {"weights": None, "include_top": False, "input_shape": (None, None, 3)}

    # Most have cases of their own for images so small that a layer leaves nothing of them.
    @entry(name, "b, h, w, 3", sizes=[{"h": 37, "w": 50}, {"b": 1, "h": 12}, {"b": 3, "w": 9}])
    def _():
        return build(lambda keras: getattr(keras.applications, name)(**options))


def layer(name, make, spec="b, h, w, 3", **options):
    shape = [int(size) if size.isdigit() else None for size in spec.split(", ")[1:]]
    entry(name, spec, **options)(lambda: build(lambda keras: make(keras.layers), *shape))


application("MobileNetV2", alpha=0.35)
application("MobileNetV3Small", alpha=0.75)
application("EfficientNetB0")
application("ResNet50")
application("VGG16")
layer("Conv2D", lambda layers: layers.Conv2D(2, 3))
layer("Conv2DTranspose", lambda layers: layers.Conv2DTranspose(2, 3, 2, "same"))
layer(
    "Softmax over the height",
    lambda layers: layers.Softmax(axis=1),
    sizes=[{"h": 1}, {"h": 5}, {"w": 1}],
)
layer("AveragePooling2D", lambda layers: layers.AveragePooling2D(3, 2, "same"))
layer("Cropping2D", lambda layers: layers.Cropping2D(2))
layer("UpSampling2D", lambda layers: layers.UpSampling2D(2, interpolation="bilinear"))
layer("LSTM", lambda layers: layers.LSTM(4, return_sequences=True), "b, t, 3")
layer("Bidirectional GRU", lambda layers: layers.Bidirectional(layers.GRU(4)), "b, t, 3")
