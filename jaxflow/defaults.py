"""The paper's settings. They stand apart so that the command line can show them without importing JAX."""

BLOCK_SIZE = 16
OVERLAP = 8
THRESHOLD = 0.15
LGS_SMOOTHING = 15.0
ILP_SCALE = 15.0
ILP_PIXEL_THRESHOLD = 0.5
TELEA_RADIUS = 5

PATCH_SIZE = 100
MAX_ANGLE = 10.0  # degrees
MAX_ZOOM = 0.05
PENALTY_WEIGHT = 1e-8
STEPS = 2500

OPTIMIZER = "ifgsm"
LEARNING_RATE = 0.1
BOX = "tanh"

EVALUATION_BATCH = 4
