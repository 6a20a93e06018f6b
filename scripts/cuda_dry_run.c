// A stand-in for NVIDIA's driver, cuBLAS and cuRAND that computes nothing: whatever is read back is zero.
//
// It refuses what the real ones would: a kernel that its module lacks, a launch of an impossible size, a copy or a
// product that leaves its allocation, too small a leading dimension, and more memory than the GPU has. For each copy to
// the host it writes a line to the file DRY_RUN_LOG: bytes, launches and uploads since the last one, and peak memory.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, INVALID = 1, OUT_OF_MEMORY = 2, NOT_FOUND = 500, BLAS_INVALID = 7, F32 = 0, F64 = 1, BF16 = 14 };
// An address is an allocation's number above this many bits, and an offset below them.
enum { OFFSET_BITS = 36, ALLOCATIONS = 1 << 20, KERNELS = 512 };

static uint64_t sizes[ALLOCATIONS], held, peak, launches, uploads;
static uint32_t unused[ALLOCATIONS], unused_count, last;
static pthread_t owner;

static int refuse(int status, const char *what) {
    fprintf(stderr, "dry run: %s\n", what);
    return status;
}

static uint64_t total(void) { return (uint64_t)(atof(getenv("DRY_RUN_GB") ?: "80") * 1e9); }

static int within(uint64_t address, uint64_t bytes) {
    uint64_t number = address >> OFFSET_BITS;
    return number < ALLOCATIONS && address - (number << OFFSET_BITS) + bytes <= sizes[number];
}

static int launch(int valid, int status, const char *what) {
    launches++;
    if (!pthread_equal(owner, pthread_self())) return refuse(status, "a launch from a second thread");
    return valid ? OK : refuse(status, what);
}

#define SUCCEEDS(name) int name(void) { return OK; }
#define MAKES(name) int name(void **made) { *made = &held; return OK; }
SUCCEEDS(cuCtxSetCurrent) SUCCEEDS(cuCtxSynchronize) SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuMemPoolSetAttribute)
SUCCEEDS(cublasSetStream_v2) SUCCEEDS(curandSetStream) SUCCEEDS(curandSetPseudoRandomGeneratorSeed)
MAKES(cuDevicePrimaryCtxRetain) MAKES(cuCtxGetCurrent) MAKES(cuStreamCreate) MAKES(cuDeviceGetDefaultMemPool)
MAKES(cublasCreate_v2) MAKES(curandCreateGenerator)

int cuInit(void) { owner = pthread_self(); return OK; }
int cuDeviceGet(int *device) { *device = 0; return OK; }
int cuDeviceGetName(char *name, int room) { snprintf(name, room, "dry run"); return OK; }
// 75 and 76 are the compute capability. Anything else that is asked for is supported.
int cuDeviceGetAttribute(int *value, int which) { *value = which == 75 ? 9 : which != 76; return OK; }
int cuMemGetInfo_v2(size_t *free, size_t *all) { *all = total(), *free = total() - held; return OK; }
int cuMemPoolGetAttribute(void *pool, int which, uint64_t *value) { *value = peak; return OK; }
int cuModuleLoadData(char **module, const char *ptx) { *module = strdup(ptx); return OK; }

int cuModuleGetFunction(void **function, const char *module, const char *name) {
    static struct { const char *module, *name; } found[KERNELS];
    int index = 0;
    while (found[index].name && (found[index].module != module || strcmp(found[index].name, name))) index++;
    if (!found[index].name) {
        char entry[256];
        snprintf(entry, sizeof entry, ".entry %s(", name);
        if (!strstr(module, entry) || index + 1 == KERNELS) return refuse(NOT_FOUND, entry);
        found[index].module = module, found[index].name = strdup(name);
    }
    *function = &found[index];
    return OK;
}

int cuMemAllocAsync(uint64_t *address, size_t bytes) {
    if (held + bytes > total() || (!unused_count && last + 1 == ALLOCATIONS)) return OUT_OF_MEMORY;
    uint64_t number = unused_count ? unused[--unused_count] : ++last;
    sizes[number] = bytes, held += bytes, peak = held > peak ? held : peak;
    *address = number << OFFSET_BITS;
    return OK;
}

int cuMemFreeAsync(uint64_t address) {
    uint32_t number = unused[unused_count++] = address >> OFFSET_BITS;
    held -= sizes[number], sizes[number] = 0;
    return OK;
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t bytes) {
    uploads++;
    return within(to, bytes) ? OK : refuse(INVALID, "an upload out of bounds");
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t bytes) {
    static FILE *log;
    log = log ?: fopen(getenv("DRY_RUN_LOG") ?: "/dev/null", "w");
    if (!log || !within(from, bytes)) return refuse(INVALID, "a copy to the host out of bounds, or no log");
    fprintf(log, "%zu %lu %lu %lu\n", bytes, launches, uploads, peak);
    launches = uploads = 0;
    memset(to, 0, bytes);
    return OK;
}

int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes) {
    return launch(within(to, bytes) && within(from, bytes), INVALID, "a copy out of bounds");
}

int cuMemsetD8Async(uint64_t to, unsigned char value, size_t bytes) {
    return launch(within(to, bytes), INVALID, "a fill out of bounds");
}

int cuLaunchKernel(void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared) {
    int grid = gx && gy && gz && gx <= INT32_MAX && gy <= 65535 && gz <= 65535;
    return launch(grid && bx && by && bz && bx * by * bz <= 1024 && shared <= 48 << 10, INVALID, "an impossible launch");
}

// Whether `batch` matrices, which are rows x columns after `op`, are well described and within their allocation.
static int matrices(int op, int rows, int columns, uint64_t address, int type, int leading, long stride, int batch) {
    long height = op ? columns : rows, width = op ? rows : columns, size = type == BF16 ? 2 : type == F64 ? 8 : 4;
    long reach = (batch - 1) * stride + (width - 1) * leading + height;
    return rows > 0 && columns > 0 && batch > 0 && leading >= height && (!address || within(address, reach * size));
}

int cublasGemmStridedBatchedEx(void *handle, int op_a, int op_b, int m, int n, int k, void *alpha,
                               uint64_t a, int type_a, int lda, long stride_a, uint64_t b, int type_b, int ldb, long stride_b,
                               void *beta, uint64_t c, int type_c, int ldc, long stride_c, int batch) {
    int valid = type_a == type_b && (type_c == type_a || type_c == F32) && matrices(op_a, m, k, a, type_a, lda, stride_a, batch) &&
                matrices(op_b, k, n, b, type_b, ldb, stride_b, batch) && matrices(0, m, n, c, type_c, ldc, stride_c, batch);
    return launch(valid, BLAS_INVALID, "a product that cuBLAS would refuse, or that is out of bounds");
}

int cublasDgemmStridedBatched(void *handle, int op_a, int op_b, int m, int n, int k, void *alpha, uint64_t a, int lda, long stride_a,
                              uint64_t b, int ldb, long stride_b, void *beta, uint64_t c, int ldc, long stride_c, int batch) {
    return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, F64, lda, stride_a, b, F64, ldb, stride_b,
                                      beta, c, F64, ldc, stride_c, batch);
}

// The addresses in its three lists were never computed, so only the lists themselves can be checked.
int cublasGemmBatchedEx(void *handle, int op_a, int op_b, int m, int n, int k, void *alpha, uint64_t a, int type_a, int lda,
                        uint64_t b, int type_b, int ldb, void *beta, uint64_t c, int type_c, int ldc, int batch) {
    if (!within(a, 8L * batch) || !within(b, 8L * batch) || !within(c, 8L * batch)) return refuse(BLAS_INVALID, "a short list");
    return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, 0, type_a, lda, 0, 0, type_b, ldb, 0,
                                      beta, 0, type_c, ldc, 0, batch);
}
