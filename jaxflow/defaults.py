"""The papers' settings. They stand apart so that the command line can show them without importing JAX."""

PROTOCOLS = {"wacv": "Scheurer et al., WACV 2024", "ranjan": "Ranjan et al., ICCV 2019"}

BLOCK_SIZE = 16
OVERLAP = 8
THRESHOLD = 0.15
LGS_SMOOTHING = 15.0
ILP_SCALE = 15.0
ILP_PIXEL_THRESHOLD = 0.5
TELEA_RADIUS = 5
JPEG_QUALITY = 50
MEDIAN_SIZE = 3

PATCH_SIZE = 100
MAX_ANGLE = 10.0  # degrees
MAX_ZOOM = 0.05
PENALTY_WEIGHT = 1e-8
STEPS = 2500

OPTIMIZER = "ifgsm"
LEARNING_RATE = 0.1
BOX = "tanh"
MAX_STEP = 0.008
DECAY = 0.999
WARM_UP = 0.3

CHECKPOINT_SECONDS = 60.0

# What the protocol of Ranjan et al. changes, by config field. Their update halves its rate of 1000.
RANJAN = {
    **{"convention": "ranjan", "size": (384, 1280), "crop": (256, 256), "augment": True},
    **{"patch_size": 51, "max_angle": 5.0, "max_zoom": 0.025, "max_brightness": 0.05, "start": "random"},
    **{"optimizer": "pgd", "learning_rate": 500.0, "max_step": 2.0, "box": "clip", "steps": 4000, "updates": 2},
}

# The strongest attack that is known here, by config field; docs/results.md has what it was compared with.
STRONG = {"distance": "features", "optimizer": "mifgsm", "learning_rate": 0.1, "box": "clip", "start": "random"}
STRONG_WITHOUT_FEATURES = STRONG | {"distance": "cosine"}
