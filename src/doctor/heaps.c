/* Findings on what symmetric heaps need of a GPU, and on processes that share one. */
#include "doctor/doctor.h"
#include "platform/launcher.h"

#define SHARING_REMEDY                                                                             \
    "start MPS with `nvidia-cuda-mps-control -d` before the job, or make the PEs threads of one "  \
    "process"
#define TIME_SLICED "time-sliced, so each wait for another takes milliseconds"

static void check_mps(ww_doctor *doctor, int gpu) {
    int processes = ww_launcher_local_count();
    if (doctor->gpus[gpu].mps) {
        ww_doctor_note(doctor, "mps", WW_VERDICT_OK, "",
                       "cuda:%d: serves this process, so processes on the GPU run side by side",
                       gpu);
    } else if (processes > doctor->gpu_count) {
        ww_doctor_note(doctor, "mps", WW_VERDICT_WARNING, SHARING_REMEDY,
                       "cuda:%d: off, and the launcher has put %d processes on this machine, of "
                       "which this one sees %d GPU%s; those on one GPU are " TIME_SLICED,
                       gpu, processes, doctor->gpu_count, doctor->gpu_count == 1 ? "" : "s");
    } else {
        ww_doctor_note(doctor, "mps", WW_VERDICT_INFO, "to share a GPU, " SHARING_REMEDY,
                       "cuda:%d: off; two processes on one GPU are " TIME_SLICED, gpu);
    }
}

void ww_check_heaps(ww_doctor *doctor) {
    if (doctor->gpu_count == 0) {
        return;
    }
    int gpu = ww_doctor_judged(doctor);
    const ww_gpu_info *info = &doctor->gpus[gpu];
    if (info->shareable_memory) {
        ww_doctor_note(doctor, "vmm", WW_VERDICT_OK, "",
                       "cuda:%d: memory can be shared by file descriptor, as GPU heaps need", gpu);
    } else {
        ww_doctor_note(doctor, "vmm", WW_VERDICT_WARNING,
                       "use host heaps, or a GPU and driver with CUDA's virtual memory management",
                       "cuda:%d: memory cannot be shared by file descriptor, which GPU heaps need",
                       gpu);
    }
    bool tma = info->sm >= 90;
    ww_doctor_note(doctor, "tma", tma ? WW_VERDICT_OK : WW_VERDICT_INFO, "", "cuda:%d: sm_%d %s",
                   gpu, info->sm,
                   tma ? "has it" : "lacks it, so heaps use vector loads and stores");
    ww_doctor_note(doctor, "multicast", info->multicast ? WW_VERDICT_OK : WW_VERDICT_INFO, "",
                   "cuda:%d: %s", gpu,
                   info->multicast
                       ? "offered; collectives over several GPUs use it if WARPWAY_NVLS=1"
                       : "not offered, so collectives address each peer");
    check_mps(doctor, gpu);
}
