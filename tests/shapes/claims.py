"""Claims about sizes, with their verdicts. The benchmark times them too."""

from jax.core import max_dim, min_dim
from jax.export import symbolic_shape

h, w = symbolic_shape("h, w")
(m,) = symbolic_shape("m", constraints=["mod(m, 16) == 0"])
(t,) = symbolic_shape("t", constraints=["t >= 400", "t <= 1000"])
p, q = symbolic_shape("p, q", constraints=["mod(p, 4) == 0", "mod(q, 4) == 0"])

TRUE_CLAIMS = [
    (2 * (h // 2) + h % 2, "==", h),
    (h // 2 // 2, "==", h // 4),
    ((h + 1) // 2, "==", -(-h // 2)),
    ((h - 1) // 2 + 1, "==", (h + 1) // 2),
    (h // 2 + (h + 1) // 2, "==", h),
    (h // -3, "==", -((h + 2) // 3)),
    (h % -3, "<=", 0),
    (max_dim(h, w), "==", max_dim(w, h)),
    (max_dim(h, w) + min_dim(h, w), "==", h + w),
    (h * w, ">=", h),
    (h // w * w + h % w, "==", h),
    ((h * w + 5) % w, "==", 5 % w),
    ((h + w - 1) // w * w, ">=", h),
    (h // 2 * (w // 2) * 4, "<=", h * w),
    (h * (h + 1) % 2, "==", 0),
    (2 * h, "!=", 2 * w + 1),
    (m // 2 // 2 // 2 // 2 * 16, "==", m),
    (m, ">=", 16),
    (p * q % 16, "==", 0),
    ((t - 400) // 320 + 1, ">", 0),
    ((t - 400) // 320, "<", 2),
]

FALSE_CLAIMS = [  # with the status and the smallest counterexample
    ((2 * (h // 2), "==", h), "sometimes", {"h": 1}),
    ((((h - 5) // 2) ** 2, ">=", 1), "sometimes", {"h": 5}),
    ((h, "<=", 123456), "sometimes", {"h": 123457}),
    ((h * w, "!=", 49), "sometimes", {"h": 7, "w": 7}),
    ((m % 32, "!=", 0), "sometimes", {"m": 32}),
    ((t % 7, "!=", 0), "sometimes", {"t": 406}),
    ((h // (w - 1), ">", h), "never", {"h": 1, "w": 2}),
    ((t, "<", 400), "never", {"t": 400}),
    ((1, "==", 2), "never", {}),
]
