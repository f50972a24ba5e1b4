/* Every PE's message goes round a ring, inside one kernel, until all PEs have all of them. The
 * block donates shared memory, so that the puts go by TMA where the GPU has it.
 *   nvcc -std=c++17 ring_kernel.cu $(pkg-config --cflags --libs warpway) && mpirun -n 4 a.out */
#include "job.cuh"

#include <vector>

constexpr size_t COUNT = 1 << 15; /* ints in a message */
constexpr uint32_t SMEM_SIZE = ww_smem_ask(WW_SMEM_MINIMUM);

static __global__ void ring(ww_pe pe, int *messages, uint64_t *arrivals) {
    __shared__ alignas(16) char smem[SMEM_SIZE];
    int next = (pe.number + 1) % pe.count;
    int previous = (pe.number + pe.count - 1) % pe.count;
    for (size_t i = (pe.number * COUNT) + threadIdx.x; i < (pe.number + 1) * COUNT;
         i += blockDim.x) {
        messages[i] = (int)(i * 7) + 1;
    }
    ww_status status = ww_smem_give(pe, smem, SMEM_SIZE);
    for (int hop = 0; hop < pe.count - 1 && status == WW_OK; hop++) {
        int *message = messages + ((pe.number + pe.count - hop) % pe.count * COUNT);
        ww_signal arrival = {ww_at(pe, arrivals, next), WW_ATOMIC_ADD, 1};
        ww_put_signal<WW_BLOCK>(pe, ww_at(pe, message, next), message, COUNT * sizeof(int),
                                arrival);
        /* If the peer is dead this fails, and the host has the reason. */
        status = ww_wait_until<WW_BLOCK>(pe, arrivals, WW_GT, hop, previous);
    }
    ww_smem_release(pe);
}

int main() {
    job job;
    std::vector<int> seen(job.pe.count * COUNT);
    int *messages = job.symmetric<int>(seen.size());
    auto *arrivals = job.symmetric<uint64_t>(1);
    ring<<<1, 256, 0, job.stream>>>(job.pe, messages, arrivals);
    job.finish(seen.data(), messages, seen.size());
    for (size_t i = 0; i < seen.size(); i++) {
        require(seen[i] == (int)(i * 7) + 1, "a message is wrong");
    }
    printf("PE %d of %d has every message\n", job.pe.number, job.pe.count);
    return 0;
}
