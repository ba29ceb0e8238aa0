"""The numbers that the rules compare with, and where each comes from. Shares are parts of 1."""

# DCGM's user guide, on SM activity: effective use of a GPU needs at least 0.8, and below 0.5 its
# use is likely to be ineffective. A GPU that waits for more than a fifth of the time cannot reach
# the first, and kernels that leave half of the multiprocessors empty cannot reach the second.
MUCH = 0.2
FILLED = 0.5

# Nsight Compute calls a kernel bound by a resource from 60% of its peak, and calls compute and
# memory balanced within ten points. Its "compute" is the busiest of all parts of a multiprocessor.
# The fields show only some of those, so for them it is enough to work for most of the time.
SATURATED = 0.6
PIPE_SATURATED = 0.5
BALANCED = 0.1

# Less is enough for a resource that has no rival. Streaming reaches 80 to 90% of memory's peak and
# scattered accesses half of that, and kernels such as attention keep a unit half as busy as a
# matrix product does.
MEMORY_ALONE = 0.4
PIPE_ALONE = 0.25

# Utilisation is told in whole percent, over a period of up to a second.
IDLE = 0.01
WINDOW_S = 1.0

# SM activity that is only noise. A loop of the tiniest kernels gives three times as much.
NO_KERNELS = 1e-4

# A launch takes some 10 µs, so a gap of a thousand of them is not the cost of launching.
SHORTEST_PAUSE_S = 0.01

# The shortest kernel runs for about 2 µs, and even slow Python launches one in 50 µs. So a host
# that does nothing but launch keeps its GPU at least this busy.
LAUNCH_BOUND = 2 / 50

# Bytes a second in one direction. A lane's figure follows from the PCIe standard's rate and coding.
PCIE_LANE = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9, 7: 15.125e9}
ONE_NVLINK = 25e9

# An SM's tensor cores do at least four times as much in BF16 as its FP32 units do, on every
# data-centre GPU of NVIDIA's that has both.
TENSOR_SPEEDUP = 4

# Healthy GPUs of one model differ by some percent in the clock that their power limit allows.
UNLIKE = 0.1

# Even at its base clock, a 70 W card runs at more than this share of its highest.
CRAWLING = 1 / 3

# These only keep trifles out of a report.
NOTABLE = 0.05
NEARLY_FULL = 0.95
