"""MIOpenDriver's bases and flags."""

from dataclasses import dataclass

# Long name -> short letters and default.
_Table = dict[str, tuple[str, str]]


def _list_ignored(**letters: str) -> _Table:
    """Flags of timing, checking and tuning, which do not change the problem."""
    return {name: (short, "") for name, short in letters.items()}


_SHARED: _Table = {
    "in_channels": ("c", "3"),
    "out_channels": ("k", "32"),
    "group_count": ("g", "1"),
    "spatial_dim": ("_", "2"),
    **{"in_h": ("H", "32"), "in_w": ("W", "32")},
    **{"fil_d": ("@", "3"), "fil_h": ("y", "3"), "fil_w": ("x", "3")},
    **{"pad_d": ("$", "0"), "pad_h": ("p", "0"), "pad_w": ("q", "0")},
    **{"conv_stride_d": ("#", "1"), "conv_stride_h": ("u", "1"), "conv_stride_w": ("v", "1")},
    **{"dilation_d": ("^", "1"), "dilation_h": ("l", "1"), "dilation_w": ("j", "1")},
    **{"in_layout": ("I", ""), "fil_layout": ("f", ""), "out_layout": ("O", "")},
    "pad_mode": ("z", "default"),
    **_list_ignored(
        pad_val="r", verify="V", iter="i", time="t", wall="w", printconv="P", search="s"
    ),
    **_list_ignored(gpubuffer_check="~", tuning_policy="&"),
}
_CONV: _Table = _SHARED | {
    "batchsize": ("n", "100"),
    "in_d": ("!", "32"),
    "mode": ("m", "conv"),
    "trans_output_pad_d": ("%", "0"),
    "trans_output_pad_h": ("Y", "0"),
    "trans_output_pad_w": ("X", "0"),
    "forw": ("F", "0"),
    "tensor_vect": ("Z", "0"),
    "vector_length": ("L", "1"),
    "bias": ("b", "0"),
    **{"in_cast_type": ("U", "-1"), "wei_cast_type": ("R", "-1"), "out_cast_type": ("T", "-1")},
    **{"in_data": ("d", ""), "weights": ("e", ""), "in_bias": ("a", ""), "dout_data": ("D", "")},
    **_list_ignored(dump_output="o", verification_cache="C", gpualloc="G", solution="S"),
    **_list_ignored(math_type="M", init_output_nan="N", use_hip_graph="QJ"),
}
_FUSED: _Table = _SHARED | {
    "batchsize": ("n", "32"),
    "in_d": ("!", "1"),
    "fusion_mode": ("FJ", "0"),
    "activMode": ("m", "3"),
    **{"alpha": ("A", "1"), "beta": ("B", "0"), "gamma": ("G", "1")},
    "bnMode": ("M", "0"),
    **_list_ignored(use_hip_graph="Q"),
}
_CONV_ACTIVATION: _Table = _FUSED | {"fusion_mode": ("FJ", "5")}
# The steps of each `fusion_mode`.
FUSIONS = (
    ("conv", "bias", "bn", "act"),
    ("conv", "bn", "act"),
    ("bn", "act"),
    ("conv", "bn"),
    ("conv", "bias", "act"),
    ("conv", "act"),
    ("conv", "bias"),
)


@dataclass(frozen=True)
class Base:
    dtype: str
    flags: _Table

    @property
    def is_fused(self) -> bool:
        return "fusion_mode" in self.flags

    def list_spellings(self) -> dict[str, str]:
        """Each flag as it may be typed, and its long name."""
        short = {f"-{letter}": name for name, (each, _) in self.flags.items() for letter in each}
        return short | {f"--{name}": name for name in self.flags}


_FLOATS = {"": "f32", "fp16": "f16", "bfp16": "bf16"}
# AMD's first GPUs with fp8, which these bases were made for, have the FNUZ types.
_BYTES = {"int8": "i8", "fp8": "f8e4m3fnuz", "bfp8": "f8e5m2fnuz"}
BASES = {
    **{f"conv{ending}": Base(dtype, _CONV) for ending, dtype in (_FLOATS | _BYTES).items()},
    **{f"CBAInfer{ending}": Base(dtype, _FUSED) for ending, dtype in _FLOATS.items()},
    **{f"CAInfer{ending}": Base(dtype, _CONV_ACTIVATION) for ending, dtype in _FLOATS.items()},
}
