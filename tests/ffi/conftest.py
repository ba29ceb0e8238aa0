import pytest

from gpuctl.errors import InsufficientSizeError
from gpuctl.ffi import Dialect, Library
from tests.support.tools import compile_library

# Compiled C, so that these tests check the calling convention against something we did not write.
SOURCE = r"""
#include <stdint.h>
#include <string.h>
int calls, items = 3, growth;
static int object;
static int (*kept)(int);
typedef struct { size_t size; int32_t number; char text[8]; } record;
typedef struct { unsigned count; int *items; } request;

int count_calls(int *n) { *n = calls; return 0; }
int fail(int code) { calls++; return code; }
int echo_u32(uint32_t in, uint32_t *out) { calls++; *out = in; return 0; }
int echo_i8(int8_t in, int8_t *out) { calls++; *out = in; return 0; }
int echo_u64(uint64_t in, uint64_t *out) { calls++; *out = in; return 0; }
int echo_i64(int64_t in, int64_t *out) { calls++; *out = in; return 0; }
int halve(double in, double *out) { *out = in / 2; return 0; }
int divide(int a, int b, int *q, int *r) { *q = a / b; *r = a % b; return 0; }
int open_it(void **handle) { *handle = &object; return 0; }
int use_it(int *handle) { calls++; return *handle; }
int echo_text(const char *in, char *out, unsigned n) { calls++; strncpy(out, in, n); return 0; }
int sized_text(char *out, unsigned *n) { out[0] = '0' + *n; return 0; }
const char *describe(int code) { return code ? "caf\xe9" : 0; }
int negate(record *r) { calls++; if (r->size != sizeof *r) return 25; r->number *= -1; return 0; }
int set_list(int n, int g) { items = n; growth = g; return 0; }
static int listed(unsigned *count, int *out, int strict) {
    int n = items, short_ = *count < n;
    if (growth) { items += 50; growth--; }
    if (short_ && strict) { *count = n; return 7; }
    if (!out || !short_) *count = n;
    for (int i = 0; out && i < *count; i++) out[i] = i;
    return 0;
}
int strict_list(unsigned *count, int *out) { return listed(count, out, 1); }
int quiet_list(unsigned *count, int *out) { return listed(count, out, 0); }
int member_list(request *r) { return listed(&r->count, r->items, 1); }
int greedy_list(unsigned *count, int *out) { *count += 1; return 7; }
int stamped_list(unsigned *count, record *out) {
    for (int i = 0; out && i < 2; i++) { if (out[i].size != sizeof *out) return 25; }
    *count = 2; return 0;
}
int each(int (*f)(int), int *done) {
    for (*done = 0; *done < 5; ++*done) if (f(*done)) break; return 0;
}
int keep(int (*f)(int)) { kept = f; return 0; }
int fire(int n, int *result) { *result = kept(n); return 0; }
"""


class Strict(Dialect):
    too_small = 7

    def error(self, code, function):
        if code == 7:
            return InsufficientSizeError("too small", code=code, function=function)
        return super().error(code, function)


@pytest.fixture(scope="session")
def sample_path(tmp_path_factory):
    return compile_library(SOURCE, tmp_path_factory.mktemp("ffi") / "libsample.so")


@pytest.fixture
def make_library(sample_path):
    def make(*candidates, dialect=None):
        return Library(
            "Sample",
            variable="GPUCTL_SAMPLE_LIBRARY",
            candidates=lambda: candidates or [sample_path],
            dialect=dialect or Strict(),
        )

    return make


@pytest.fixture
def lib(make_library):
    return make_library()
