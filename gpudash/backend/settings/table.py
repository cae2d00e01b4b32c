"""Every setting, as data. This table drives `gpudash.settings`, the Settings tab and docs/settings.md.

Writes are made in its order, so a setting stands after any whose write resets it.
"""

from gpudash.backend.settings import kernel_rows, runtime_rows
from gpudash.model.settings import Value

SPECS = {spec.key: spec for spec in (*kernel_rows.ROWS, *runtime_rows.ROWS)}

PRESETS: dict[str, dict[str, Value]] = {
    "fastest": {
        "cudnn.enabled": True,
        "cudnn.benchmark": True,
        "cudnn.deterministic": False,
        "cudnn.allow_tf32": True,
        "matmul.precision": "high",
        "matmul.allow_fp16_reduced_precision_reduction": True,
        "matmul.allow_bf16_reduced_precision_reduction": True,
        "attention.flash": True,
        "attention.mem_efficient": True,
        "attention.cudnn": True,
        "attention.mha_fastpath": True,
        "deterministic_algorithms": "off",
        "onednn.deterministic": False,
        "debug.anomaly_detection": False,
        "debug.sync": "off",
        "debug.sparse_invariants": False,
    },
    "reproducible": {
        "cudnn.benchmark": False,
        "cudnn.deterministic": True,
        "matmul.tunable_op": False,
        "deterministic_algorithms": "error",
        "fill_uninitialized_memory": True,
        "onednn.deterministic": True,
    },
    "debugging": {
        "cudnn.benchmark": False,
        "cudnn.allow_tf32": False,
        "matmul.precision": "highest",
        "deterministic_algorithms": "warn",
        "fill_uninitialized_memory": True,
        "debug.anomaly_detection": True,
        "debug.sync": "warn",
        "debug.sparse_invariants": True,
        "debug.vmap_fallback_warnings": True,
    },
}
