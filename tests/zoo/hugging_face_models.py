import jax
import jax.numpy as jnp

from tests.zoo.entry import random_like, register

ENTRIES = []
entry = register(ENTRIES, "transformers")
diffusers_entry = register(ENTRIES, "diffusers")

SMALL = {
    "vocab_size": 32,
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
PAIRS = [{"b": 1, "t": 5, "s": 9}, {"b": 3, "t": 1, "s": 12}, {"b": 2, "t": 7, "s": 7}]


def build(model_name, config_name, input_shape=None, **config):
    import transformers

    options = {"input_shape": input_shape} if input_shape else {}
    config = getattr(transformers, config_name)(**config)
    model = getattr(transformers, model_name)(config, _do_init=False, **options)
    return model, random_like(model.params_shape_tree)


def simple(name, spec, model_name, config_name, config, **options):
    @entry(name, spec, **options)
    def _():
        model, params = build(model_name, config_name, **config)
        return lambda x: model(x, params=params)


simple("BERT", "int b, t", "FlaxBertModel", "BertConfig", SMALL)
simple("RoBERTa", "int b, t", "FlaxRobertaModel", "RobertaConfig", SMALL)
simple("GPT-2", "int b, t", "FlaxGPT2LMHeadModel", "GPT2Config", SMALL | {"n_positions": 64})
simple(
    "Llama",
    "int b, t",
    "FlaxLlamaForCausalLM",
    "LlamaConfig",
    SMALL | {"max_position_embeddings": 64},
)
simple(
    "ResNet",
    "b, 3, h, w",
    "FlaxResNetModel",
    "ResNetConfig",
    {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
)
simple(
    "DINOv2",
    "b, 3, h, w",
    "FlaxDinov2Model",
    "Dinov2Config",
    SMALL | {"image_size": 56, "patch_size": 14},
    example={"h": 224, "w": 224},
    sizes=[{"b": 2, "h": 37, "w": 50}, {"b": 1, "h": 56, "w": 56}, {"b": 3, "h": 28, "w": 112}],
)
simple(
    "wav2vec 2.0",
    "b, t",
    "FlaxWav2Vec2Model",
    "Wav2Vec2Config",
    SMALL
    | {"conv_dim": (8,) * 7, "num_conv_pos_embedding_groups": 2, "num_conv_pos_embeddings": 4}
    | {"do_stable_layer_norm": True, "feat_extract_norm": "layer"},
    example={"t": 1600},
    sizes=[{"b": 1, "t": 50}, {"b": 3, "t": 399}, {"b": 2, "t": 4001}],
)


def encoder_and_decoder(**more):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = {f"{part}_{k}": v for part in ("encoder", "decoder") for k, v in sizes.items()}
    return config | {"vocab_size": 32, "d_model": 8, "pad_token_id": 0, "eos_token_id": 1} | more


@entry("BART", "int b, s", "int b, t", sizes=PAIRS)
def _():
    model, params = build("FlaxBartForConditionalGeneration", "BartConfig", **encoder_and_decoder())
    return lambda x, y: model(x, decoder_input_ids=y, params=params).logits


@entry("Whisper", "b, 4, 20", "int b, t")
def _():
    config = encoder_and_decoder(num_mel_bins=4, max_source_positions=10, bos_token_id=1)
    model, params = build("FlaxWhisperForConditionalGeneration", "WhisperConfig", **config)
    return lambda audio, tokens: model(audio, tokens, params=params).logits


@entry("GPT-2's `generate`", "int b, t", sizes=[{"b": 3, "t": 1}, {"b": 1, "t": 12}, {"t": 30}])
def _():
    config = SMALL | {"n_positions": 64, "eos_token_id": 1, "pad_token_id": 0}
    model, params = build("FlaxGPT2LMHeadModel", "GPT2Config", **config)
    return lambda x: model.generate(x, max_new_tokens=4, params=params).sequences


@diffusers_entry(
    "UNet2DCondition",
    "b, 4, h, w",
    "b, t, 8",
    example={"h": 8, "w": 8},
    sizes=[{"b": 1, "h": 4, "w": 6}, {"b": 3, "h": 10, "w": 2, "t": 3}, {"h": 12, "t": 1}],
)
def _():
    from diffusers import FlaxUNet2DConditionModel

    model = FlaxUNet2DConditionModel(
        sample_size=8,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        block_out_channels=(32, 32),
        layers_per_block=1,
        attention_head_dim=2,
        cross_attention_dim=8,
    )
    params = {"params": random_like(jax.eval_shape(model.init_weights, jax.random.PRNGKey(0)))}
    return lambda x, context: model.apply(params, x, jnp.full(x.shape[0], 3), context).sample


@diffusers_entry(
    "AutoencoderKL",
    "b, 3, h, w",
    example={"h": 8, "w": 8},
    sizes=[{"b": 1, "h": 5, "w": 6}, {"b": 3, "h": 10, "w": 2}, {"h": 13, "w": 13}],
)
def _():
    from diffusers import FlaxAutoencoderKL

    model = FlaxAutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        block_out_channels=(8, 8),
        norm_num_groups=4,
        sample_size=8,
    )
    params = {"params": random_like(jax.eval_shape(model.init_weights, jax.random.PRNGKey(0)))}
    return lambda x: model.apply(params, x).sample
