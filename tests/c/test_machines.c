/* The doctor's findings and the pairing of drives, on a simulated /sys and /proc. */
#include "machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define NVME0 OUTER "/0000:12:01.0/0000:14:00.0"
#define NVME1 INNER "/0000:16:01.0/0000:18:00.0"
#define NVME2 "pci0000:10/0000:10:02.0/0000:19:00.0"
#define NVME3 "pci0000:40/0000:40:01.0/0000:41:00.0"
#define NVME4 "pci0000:a0/0000:a0:00.5/pci10000:00/10000:00:02.0/10000:01:00.0"
#define SUBSYSTEM "virtual/nvme-subsystem/nvme-subsys1"

static void add_block(const char *device, const char *number) {
    link_device(text("sys/class/block/%s", basename(device)), device);
    link_device(text("sys/dev/block/%s", number), device);
    put(text("sys/devices/%s/dev", device), text("%s\n", number));
}

static void add_slave(const char *holder, const char *device) {
    link_device(text("sys/devices/virtual/block/%s/slaves/%s", holder, basename(device)), device);
}

static void add_mount(const char *number, const char *point, const char *rest) {
    const char *line = text("36 25 %s / %s rw,relatime shared:1 - %s\n", number, point, rest);
    put_bytes("proc/self/mountinfo", "a", line, strlen(line));
    make_parents(text(".%s/", point));
}

static void add_drives(void) {
    add_block(NVME0 "/nvme/nvme0/nvme0n1", "259:0");
    add_block(NVME0 "/nvme/nvme0/nvme0n1/nvme0n1p1", "259:10");
    put("sys/class/block/nvme0n1p1/partition", "1\n");
    add_block(SUBSYSTEM "/nvme1n1", "259:1");
    link_device("sys/devices/" SUBSYSTEM "/nvme1", NVME1 "/nvme/nvme1");
    add_block(NVME2 "/nvme/nvme2/nvme2n1", "259:2");
    add_block(NVME3 "/nvme/nvme3/nvme3n1", "259:3");
    add_block(NVME4 "/nvme/nvme4/nvme4n1", "259:4");
    add_block("virtual/block/zram0", "252:0");

    add_block("virtual/block/md0", "9:0");
    put("sys/class/block/md0/md/level", "raid1\n");
    add_slave("md0", NVME0 "/nvme/nvme0/nvme0n1/nvme0n1p1");
    add_slave("md0", NVME3 "/nvme/nvme3/nvme3n1");
    add_block("virtual/block/dm-0", "253:0");
    add_slave("dm-0", "virtual/block/md0");
    add_slave("dm-0", NVME0 "/nvme/nvme0/nvme0n1");
    put("dev/dm-0", "");
    make_parents("dev/mapper/");
    assert_int_equal(symlink("../dm-0", "dev/mapper/pool"), 0);
    link_device("sys/fs/btrfs/1234/devices/dm-0", "virtual/block/dm-0");
    link_device("sys/fs/btrfs/1234/devices/nvme4n1", NVME4 "/nvme/nvme4/nvme4n1");
}

static void build_machine(void) {
    add_gpus();
    const char *const near[] = {NVME0, NVME1, NVME2, NVME3};
    for (size_t i = 0; i < COUNT(near); i++) {
        add_pci(near[i], 0);
    }
    add_pci(NVME4, 1);
    add_drives();
    add_mount("259:10", "/d0", "ext4 /dev/nvme0n1p1 rw,data=ordered");
    add_mount("0:50", "/", "overlay overlay rw,lowerdir=/l,upperdir=/d0/host/diff");
    add_mount("259:1", "/d1", "xfs /dev/nvme1n1 rw");
    add_mount("259:2", "/d2", "ext4 /dev/nvme2n1 rw,nodelalloc");
    add_mount("259:3", "/d3", "xfs /dev/nvme3n1 rw");
    add_mount("259:4", "/d4", "xfs /dev/nvme4n1 rw");
    add_mount("9:0", "/raid", "xfs /dev/md0 rw");
    add_mount("253:0", "/lvm\\040one", "xfs /dev/mapper/pool rw");
    add_mount("0:60", "/tree", "btrfs /dev/mapper/pool rw,compress=zstd:3");
    add_mount("0:61", "/merged", "overlay overlay rw,lowerdir=/l,upperdir=/d3/up\\054per");
    make_parents("d3/up,per/");
    add_mount("0:62", "/d0/memory", "tmpfs tmpfs rw");
    add_mount("0:63", "/nfs", "nfs4 server:/export rw,proto=tcp");
    add_mount("252:0", "/zram", "xfs /dev/zram0 rw");
}

static void visit(const char *path, int chosen) {
    new_doctor(chosen);
    ww_volume_find(&doctor->volume, root, path, 0);
}

/* Runs one check on a fresh doctor first. */
#define assert_finds(check, path, subject, verdict, words)                                         \
    do {                                                                                           \
        visit(path, 0);                                                                            \
        check(doctor);                                                                             \
        assert_says(subject, verdict, words);                                                      \
    } while (0)

static ww_distance distance(const char *path, int gpu) {
    visit(path, gpu);
    ww_pci_device device = ww_pci_find(sysfs, gpu_addresses[gpu]);
    return ww_cost_distance(ww_volume_cost(&doctor->volume, &device));
}

static void paths_lead_to_their_drives(void **state) {
    (void)state;
    build_machine();
    const char *const table[][3] = {
        {"/d0/a/file", "nvme0n1p1", "nvme0n1@0000:14:00.0"},
        {"/d1", "nvme1n1", "nvme1n1@0000:18:00.0"},
        {"/d4", "nvme4n1", "nvme4n1@10000:01:00.0"},
        {"/raid", "md0", "nvme0n1@0000:14:00.0 nvme3n1@0000:41:00.0"},
        {"/lvm one/x", "dm-0", "nvme0n1@0000:14:00.0 nvme3n1@0000:41:00.0"},
        {"/tree", "dm-0", "nvme0n1@0000:14:00.0 nvme3n1@0000:41:00.0 nvme4n1@10000:01:00.0"},
        {"/merged/x", "nvme3n1", "nvme3n1@0000:41:00.0"},
        {"/zram", "zram0", "zram0@"},
        {"/d0/memory/x", "", ""},
        {"/d00", "", ""},
        {"/nfs", "", ""},
    };
    for (size_t i = 0; i < COUNT(table); i++) {
        visit(table[i][0], 0);
        char drives[WW_FINDING_TEXT] = "";
        for (size_t d = 0; d < doctor->volume.count; d++) {
            const ww_drive *drive = &doctor->volume.drives[d];
            ww_list_add(drives, " ", "%s@%s", drive->name, ww_pci_address(&drive->pci));
        }
        assert_string_equal(doctor->volume.block, table[i][1]);
        assert_string_equal(drives, table[i][2]);
    }
    /* The file's own device shows that the longer mount point is hidden. */
    ww_volume_find(&doctor->volume, root, "/d0/memory/x", makedev(259, 10));
    assert_string_equal(doctor->volume.mount.type, "ext4");
    assert_int_equal(unlink("proc/self/mountinfo"), 0);
    ww_volume_find(&doctor->volume, root, "/d2", makedev(259, 2));
    assert_string_equal(doctor->volume.block, "nvme2n1");
}

static void distances_follow_the_tree(void **state) {
    (void)state;
    build_machine();
    assert_int_equal(distance("/d0", 0), WW_DISTANCE_SWITCH);
    assert_int_equal(distance("/d1", 0), WW_DISTANCE_SWITCH);
    assert_int_equal(distance("/d2", 0), WW_DISTANCE_ROOT_COMPLEX);
    assert_int_equal(distance("/d3", 0), WW_DISTANCE_NUMA_NODE);
    assert_int_equal(distance("/d4", 0), WW_DISTANCE_ACROSS_NUMA);
    assert_int_equal(distance("/d4", 2), WW_DISTANCE_ROOT_COMPLEX);
    assert_int_equal(distance("/raid", 0), WW_DISTANCE_NUMA_NODE);
    assert_int_equal(distance("/nfs", 0), WW_DISTANCE_UNKNOWN);
    assert_int_equal(distance("/zram", 0), WW_DISTANCE_UNKNOWN);
    assert_finds(ww_check_topology, "/d4", "distance", WARNING,
                 "cuda:2: same root complex; cuda:0, cuda:1: across NUMA nodes");
    assert_finds(ww_check_topology, "/d0", "distance", OK, "cuda:0, cuda:1: same PCIe switch");
    assert_finds(ww_check_topology, "/nfs", "distance", UNKNOWN, "does not place");

    put("sys/devices/" NVME3 "/numa_node", "-1\n");
    assert_int_equal(distance("/d3", 0), WW_DISTANCE_UNKNOWN);
    put("sys/devices/system/node/online", "0\n");
    assert_int_equal(distance("/d3", 0), WW_DISTANCE_NUMA_NODE);
}

static void drives_pair_with_the_nearest_gpu(void **state) {
    (void)state;
    build_machine();
    ww_pci_device gpus[3];
    for (int gpu = 0; gpu < 3; gpu++) {
        gpus[gpu] = ww_pci_find(sysfs, gpu_addresses[gpu]);
    }
    /* /d1 is in the inner switch, so the ties that come before it must lean to the other GPU. */
    const char *const paths[] = {"/d0", "/d2/new-file", "/d1", "/d1/", "/d4", "/nfs"};
    int owners[COUNT(paths)];
    assert_ok(ww_pairing_share(owners, root, paths, COUNT(paths), gpus, 3));
    assert_memory_equal(owners, ((int[]){0, 0, 1, 1, 2, 2}), sizeof owners);
    const char *const ties[] = {"/d2", "/d3", "/d2", "/d3"};
    assert_ok(ww_pairing_share(owners, root, ties, COUNT(ties), gpus, 3));
    assert_memory_equal(owners, ((int[]){0, 1, 0, 1}), COUNT(ties) * sizeof *owners);

    const char *nearest[COUNT(paths)];
    size_t count = 0;
    const char *const wanted[] = {"/d0 /d1 /d1/", "/d1 /d1/", "/d4"};
    for (int gpu = 0; gpu < 3; gpu++) {
        char list[WW_FINDING_TEXT] = "";
        assert_ok(ww_pairing_nearest(nearest, &count, root, paths, COUNT(paths), &gpus[gpu]));
        for (size_t i = 0; i < count; i++) {
            ww_list_add(list, " ", "%s", nearest[i]);
        }
        assert_string_equal(list, wanted[gpu]);
    }
    const char *const bad[] = {"/d0", "/d0/no/file", NULL};
    assert_status(ww_pairing_share(owners, root, bad, 2, gpus, 3), WW_ERR_NOT_FOUND, "/d0/no/file");
    assert_status(ww_pairing_share(owners, root, bad + 2, 1, gpus, 3), WW_ERR_INVALID, "NULL");
}

static void check_gpus(ww_doctor *visiting) {
    ww_check_gpus(visiting, "none is there");
}

static void gpus_and_their_links_are_judged(void **state) {
    (void)state;
    build_machine();
    put("sys/module/nvidia/version", "570.1\n");
    assert_finds(check_gpus, "/", "driver", OK, "570.1, CUDA 12.8");
    assert_says("gpu", OK, "cuda:2: H100, 80.0 GB, at 0000:A1:00.0, NUMA node 1");
    assert_says("pcie", OK, "cuda:1: Gen5 x16 of at most Gen5 x16");

    set_link("0000:a1:00.0", "current", "2.5", 16);
    set_link("0000:a0:01.0", "current", "2.5", 16);
    assert_finds(check_gpus, "/", "pcie", INFO, "cuda:2: Gen1 x16 of at most Gen5 x16; an idle");
    set_link("0000:a1:00.0", "current", "32.0", 8);
    assert_finds(check_gpus, "/", "pcie", WARNING, "lanes are missing");
    set_link("0000:a0:01.0", "max", "16.0", 16);
    assert_finds(check_gpus, "/", "pcie", WARNING, "its slot gives Gen4 x16");
    set_link("0000:a1:00.0", "current", "Unknown", 0);
    assert_finds(check_gpus, "/", "pcie", UNKNOWN, "cuda:2");
    set_link("0000:10:01.0", "current", "16.0", 16);
    set_link("0000:12:02.0", "current", "32.0", 4);
    assert_finds(check_gpus, "/", "pcie", WARNING, "narrows to Gen4 x16 at 0000:10:01.0");
    assert_says("pcie", WARNING, "narrows to Gen5 x4 at 0000:12:02.0");

    put("sys/devices/" GPU2 "/vendor", "0x10de\n");
    for (int gpu = 0; gpu < 2; gpu++) {
        put("sys/devices/" GPU2 "/class", gpu ? "0x030200\n" : "0x068000\n");
        visit("/", -1);
        doctor->gpu_count = 0;
        check_gpus(doctor);
        assert_says("driver", WARNING, gpu ? "at 0000:a1:00.0, but none is there" : "host memory");
    }
}

static void acs_and_the_iommu_are_read(void **state) {
    (void)state;
    build_machine();
    /* Neither is between the first GPU and the first drive. */
    set_acs("0000:10:01.0", PCI_ACS_RR, PCI_CFG_SPACE_EXP_SIZE);
    set_acs("0000:16:00.0", PCI_ACS_CR, PCI_CFG_SPACE_EXP_SIZE);
    assert_finds(ww_check_topology, "/d0", "acs", OK, "cuda:0: no bridge on the way");
    assert_says("acs", WARNING, "cuda:1: redirect is on at 0000:16:00.0,");
    assert_finds(ww_check_topology, "/d2", "acs", INFO, "0000:10:01.0, but with no shared switch");
    set_acs("0000:12:01.0", PCI_ACS_EC, PCI_CFG_SPACE_EXP_SIZE);
    assert_finds(ww_check_topology, "/d0", "acs", WARNING, "cuda:0: redirect is on at 0000:12:01");
    set_acs("0000:12:01.0", PCI_ACS_RR, PCI_STD_HEADER_SIZEOF);
    assert_finds(ww_check_topology, "/d0", "acs", UNKNOWN, "unreadable at 0000:12:01.0, since");
    set_acs("0000:12:01.0", PCI_ACS_RR, PCI_CFG_SPACE_SIZE);
    assert_int_equal(ww_pci_acs(sysfs, "0000:12:01.0"), WW_ACS_DIRECT);
    uint32_t looping[PCI_CFG_SPACE_EXP_SIZE / 4];
    memset(looping, 0xff, sizeof looping);
    put_bytes("sys/bus/pci/devices/0000:12:01.0/config", "w", looping, sizeof looping);
    assert_int_equal(ww_pci_acs(sysfs, "0000:12:01.0"), WW_ACS_DIRECT);

    assert_says("iommu", OK, "cuda:0: off");
    link_device("sys/devices/" GPU0 "/iommu_group", "../kernel/iommu_groups/7");
    assert_finds(ww_check_topology, "/d0", "iommu", UNKNOWN, "mode of group 7");
    put("sys/kernel/iommu_groups/7/type", "identity\n");
    assert_finds(ww_check_topology, "/d0", "iommu", OK, "cuda:0: passthrough");
    put("sys/kernel/iommu_groups/7/type", "DMA-FQ\n");
#ifdef __x86_64__
    assert_finds(ww_check_topology, "/d0", "iommu", WARNING, "translates addresses (DMA-FQ)");
#else
    assert_finds(ww_check_topology, "/d0", "iommu", INFO, "translates addresses (DMA-FQ)");
#endif
}

static void file_systems_are_judged(void **state) {
    (void)state;
    build_machine();
    const char *subject = "file system";
    assert_finds(ww_check_volume, "/d0", subject, OK, "ext4 at /d0, from /dev/nvme0n1p1, data=or");
    assert_finds(ww_check_volume, "/d1", subject, OK, "xfs");
    assert_finds(ww_check_volume, "/d2", subject, WARNING, "-o data=ordered");
    assert_finds(ww_check_volume, "/raid", subject, WARNING, "raid1; cuFile takes no RAID");
    assert_finds(ww_check_volume, "/tree", subject, WARNING, "compress=zstd:3; not one that");
    assert_finds(ww_check_volume, "/nfs", subject, WARNING, "proto=tcp; not over RDMA");
    assert_finds(ww_check_topology, "/zram", "drive", WARNING, "zram0; not NVMe");
    add_mount("0:70", "/\\033[2J", "tmpfs tmpfs ro");
    visit("/\033[2J", -1);
    ww_check_volume(doctor);
    assert_says(subject, INFO, "tmpfs at /\\x1b[2J, from tmpfs, ro;");
}

static void what_dma_needs_is_checked(void **state) {
    (void)state;
    build_machine();
    unsetenv("CUFILE_ENV_PATH_JSON");
    assert_finds(ww_check_gds, "/d0", "udev", WARNING, "/run/udev/data/b259:10 is missing");
    assert_says("cufile.json", INFO, "defaults");
    assert_says("nvidia-fs", WARNING, "not loaded");
    assert_says("p2pdma", UNKNOWN, "cannot be read");
    put("run/udev/data/b259:10", "I:1\n");
    put("etc/cufile.json", "{}");
    put("proc/kallsyms", "0000000000000000 T dma_pci_p2pdma_supported\n");
    put("proc/driver/nvidia-fs/version", "version: 2.26\n");
    assert_finds(ww_check_gds, "/d0", "udev", WARNING, "names no file system");
    assert_says("cufile.json", OK, "/etc/cufile.json");
    assert_says("nvidia-fs", WARNING, "2.26; /dev/nvidia-fs0 is missing");
    assert_says("p2pdma", WARNING, "the kernel lacks it");

    put("run/udev/data/b259:10", "I:1\nE:ID_FS_USAGE=filesystem\nE:ID_FS_TYPE=ext4\n");
    put("proc/kallsyms", "0000000000000000 d p2pdma_pgmap_ops\n0000000000000000 T after\n");
    put("dev/nvidia-fs0", "");
    put("proc/driver/nvidia-fs/modules", "nvme_rdma: 1\n");
    assert_finds(ww_check_gds, "/d1", "p2pdma", WARNING, "nvme1n1 uses NVMe multipath");
    assert_says("nvidia-fs", WARNING, "has not registered");
    visit("/d0", 0);
    ww_parameter enabled = {"properties.use_pci_p2pdma", 1};
    assert_ok(WW_APPEND(doctor->parameters, enabled));
    ww_check_gds(doctor);
    assert_says("udev", OK, "nvme0n1p1");
    assert_says("p2pdma", OK, "is set to use it");
    assert_says("nvidia-fs", INFO, "has not registered");

    put("proc/driver/nvidia-fs/modules", "nvme: 1\n");
    setenv("CUFILE_ENV_PATH_JSON", "absent.json", 1);
    visit("/d0", 0);
    ww_check_gds(doctor);
    unsetenv("CUFILE_ENV_PATH_JSON");
    assert_says("cufile.json", WARNING, "cannot read absent.json");
    assert_says("nvidia-fs", OK, "2.26");
    assert_says("p2pdma", INFO, "use_pci_p2pdma");
}

static void what_heaps_need_is_checked(void **state) {
    (void)state;
    visit("/", 1);
    doctor->gpus[1].sm = 80;
    ww_check_heaps(doctor);
    assert_says("vmm", WARNING, "cuda:1: memory cannot be shared");
    assert_says("tma", INFO, "sm_80 lacks it");
    assert_says("multicast", INFO, "not offered");
    assert_says("mps", INFO, "time-sliced, so each wait for another takes milliseconds");
    assert_says("mps", INFO, "nvidia-cuda-mps-control -d");

    const char *const launchers[][3] = {{"LOCAL_WORLD_SIZE", "3", "4"},
                                        {"OMPI_COMM_WORLD_LOCAL_SIZE", "3", "4"},
                                        {"SLURM_STEP_TASKS_PER_NODE", "8,3(x2),9", "1(x2),4"}};
    setenv("SLURM_NODEID", "2", 1);
    for (size_t i = 0; i < COUNT(launchers); i++) {
        setenv(launchers[i][0], launchers[i][1], 1);
        visit("/", 0);
        ww_check_heaps(doctor);
        assert_says("mps", INFO, "off");
        setenv(launchers[i][0], launchers[i][2], 1);
        visit("/", 0);
        ww_check_heaps(doctor);
        assert_says("mps", WARNING, "4 processes on this machine, of which this one sees 3 GPUs");
        assert_says("mps", WARNING, "threads of one process");

        visit("/", -1);
        doctor->gpus[0] =
            (ww_gpu_info){.sm = 90, .shareable_memory = true, .multicast = true, .mps = true};
        ww_check_heaps(doctor);
        unsetenv(launchers[i][0]);
        assert_says("mps", OK, "serves this process");
    }
    unsetenv("SLURM_NODEID");
    assert_says("vmm", OK, "can be shared");
    assert_says("tma", OK, "sm_90");
    assert_says("multicast", OK, "WARPWAY_NVLS=1");
}

int main(int argc, char **argv) {
    support_start(argc, argv);
    const struct CMUnitTest tests[] = {
        RIG_TEST(paths_lead_to_their_drives),       RIG_TEST(distances_follow_the_tree),
        RIG_TEST(drives_pair_with_the_nearest_gpu), RIG_TEST(gpus_and_their_links_are_judged),
        RIG_TEST(acs_and_the_iommu_are_read),       RIG_TEST(file_systems_are_judged),
        RIG_TEST(what_dma_needs_is_checked),        RIG_TEST(what_heaps_need_is_checked),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    ww_doctor_destroy(doctor);
    return failed;
}
