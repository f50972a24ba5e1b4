/* What bench write-bw decides with no network: the bound, a regression, the terms between two
 * sides, and the pair of GPU and NIC on a simulated /sys. */
#include "../../cli/write_run.h" /* before cmocka, which makes `fail` a macro */

#include "machine.h"

#include <math.h>

static void each_bound_needs_its_evidence(void **state) {
    (void)state;
    static const struct {
        write_evidence seen;
        const char *name;
    } cases[] = {
        {{.gbits = 370, .link_gbits = 390, .pcie_gbits = 480, .rdma = true}, "link"},
        {{.gbits = 370, .link_gbits = 390, .latency = true}, "unknown"},
        {{.gbits = 215, .link_gbits = 390, .pcie_gbits = 252}, "PCIe or pairing"},
        {{.gbits = 300, .link_gbits = 390, .pcie_gbits = 63}, "unknown"},
        {{.gbits = 9, .issuing = 0.9, .by_gpu = true}, "GPU issue rate"},
        {{.gbits = 9, .issuing = 0.9}, "CPU issue rate"},
        {{.issuing = 0.9, .by_gpu = true, .proxied = true, .proxy_starved = 0.7}, "GPU issue rate"},
        {{.issuing = 0.9, .by_gpu = true, .proxied = true, .proxy_working = 0.95}, "proxy"},
        {{.issuing = 0.1, .proxied = true, .proxy_starved = 0.9, .rdma = true, .neighbour = 1},
         "unknown"},
        {{.proxied = true, .proxy_working = 0.6, .proxy_blocked = 0.4}, "unknown"},
        {{.proxied = true, .proxy_blocked = 0.7, .rdma = true, .neighbour = 1.02},
         "NIC message rate"},
        {{.proxied = true, .proxy_blocked = 0.7, .neighbour = 1.02}, "unknown"},
        {{.issuing = 0.2, .rdma = true, .neighbour = 0.97}, "NIC message rate"},
        {{.issuing = 0.65, .rdma = true, .neighbour = 0.97}, "unknown"},
        {{.issuing = 0.2, .rdma = true, .neighbour = 1.4, .poor_pair = true}, "unknown"},
        {{.issuing = 0.2, .rdma = true, .neighbour = 2, .poor_pair = true}, "PCIe or pairing"},
        {{.issuing = 0.2, .rdma = true, .neighbour = 2}, "unknown"},
        {{.rdma = true}, "unknown"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_string_equal(text("%zu %s", i, write_bound_of(&cases[i].seen).name),
                            text("%zu %s", i, cases[i].name));
    }
    assert_in_range(write_payload_gbits(400, true, 4096, MIB), 391, 392);
    assert_in_range(write_payload_gbits(400, false, 4096, 2), 17, 17);
    assert_in_range(write_pcie_gbits(4, 16), 252, 252);
    assert_true(write_pcie_gbits(9, 16) == 0);
}

static void a_regression_exceeds_both_spreads(void **state) {
    (void)state;
    static const struct {
        write_figure before;
        write_figure now;
        bool latency;
        bool regressed;
    } cases[] = {
        {{8, 100, 0}, {8, 96, 0}, false, false},     {{8, 100, 0}, {8, 94, 0}, false, true},
        {{8, 100, 0.1}, {8, 85, 0.1}, false, false}, {{8, 100, 0.1}, {8, 80, 0.1}, false, true},
        {{8, 100, 0}, {8, 200, 0}, false, false},    {{8, 100, 0}, {8, 200, 0}, true, true},
        {{8, 100, 0}, {8, 50, 0}, true, false},      {{8, 100, 2}, {8, 1, 2}, false, true},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_int_equal(write_compare(&cases[i].before, &cases[i].now, cases[i].latency).regressed,
                         cases[i].regressed);
    }
}

static void noise_hides_no_regression(void **state) {
    (void)state;
    static const struct {
        write_figure before;
        write_figure now;
        bool too_noisy;
    } cases[] = {
        {{8, 21.4, 0.4}, {8, 15.6, 0.44}, true}, {{8, 100, 0.3}, {8, 100, 0}, true},
        {{8, 100, 0.3}, {8, 200, 0}, false},     {{8, 100, 0.1}, {8, 90, 0.05}, false},
        {{8, 100, NAN}, {8, 97, NAN}, false},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        write_change change = write_compare(&cases[i].before, &cases[i].now, false);
        assert_int_equal(change.too_noisy, cases[i].too_noisy);
        assert_true(!change.regressed && change.allowance >= 0.05 && change.allowance <= 0.2);
    }
    assert_true(
        write_compare(&(write_figure){8, 100, NAN}, &(write_figure){8, 90, 0}, false).regressed);
    assert_true(write_spread((double[]){1, 99, 100, 101, 900}, 5) == 0.02);
    assert_true(write_spread((double[]){90, 110}, 2) == 0.1);
    assert_true(isnan(write_spread((double[]){5}, 1)));
}

static const write_side roce = {
    .port = {.gid = {[10] = 0xff, 0xff, 192, 0, 2, 1}, .gid_type = WW_GID_ROCE_V2},
    .rdma = 1,
    .queue_pairs = 1};

static void assert_disagree(const write_side *server, write_layer layer, const char *words) {
    write_failure failure = {0};
    assert_false(write_sides_agree(&failure, &roce, server));
    assert_int_equal(failure.layer, layer);
    assert_non_null(strstr(failure.message, words));
}

static void sides_that_differ_are_named(void **state) {
    (void)state;
    assert_true(write_sides_agree(&(write_failure){0}, &roce, &roce));
    write_side other = roce;
    other.queue_pairs = 2;
    assert_disagree(&other, LAYER_USAGE, "-q");
    other.port.gid[0] = 0xfe;
    assert_disagree(&other, LAYER_PAIRING, "is IPv6");
    other.port.gid_type = 77;
    assert_disagree(&other, LAYER_PAIRING, "no known type");
    other.rdma = 0;
    assert_disagree(&other, LAYER_USAGE, "--via");
}

static void loopback_needs_both_the_address_and_the_port(void **state) {
    (void)state;
    ww_gid gids[2] = {0};
    memcpy(gids[1].bytes, roce.port.gid, sizeof roce.port.gid);
    write_whereabouts near = {.tcp_loopback = true, .gids = gids, .gid_count = 2};
    write_whereabouts same = {.tcp_own_address = true, .gids = gids, .gid_count = 2};
    write_whereabouts far = {.gids = gids, .gid_count = 2};
    write_side own = roce;
    write_side other = roce;
    assert_null(write_why_not_loopback(&own, &other, &near));
    assert_null(write_why_not_loopback(&own, &other, &same));
    assert_non_null(write_why_not_loopback(&own, &other, &far));
    own.port.gid_type = WW_GID_INFINIBAND;
    other.port.lid = 7;
    assert_non_null(write_why_not_loopback(&own, &other, &near));
    other = roce;
    other.port.gid[15] = 2;
    assert_non_null(write_why_not_loopback(&own, &other, &near));
    own.rdma = 0;
    assert_null(write_why_not_loopback(&own, &other, &near));
    assert_non_null(write_why_not_loopback(&own, &other, &same));
}

/* write_pairing.c sees the simulated machine's GPUs, and its warnings are kept. */
// NOLINTBEGIN(bugprone-reserved-identifier,misc-use-internal-linkage)
int __wrap_ww_cuda_device_count(void) {
    return COUNT(gpu_addresses);
}

ww_status __wrap_ww_write_gpu_describe(ww_write_gpu *gpu, int ordinal) {
    snprintf(gpu->pci_address, sizeof gpu->pci_address, "%s", gpu_addresses[ordinal]);
    return WW_OK;
}
// NOLINTEND(bugprone-reserved-identifier,misc-use-internal-linkage)

static const char *pair_for(const char *gpu, const char *nic) {
    arguments given = {.json = true, .write = {.gpu = gpu, .nic = nic}};
    write_run *run = calloc(1, sizeof *run);
    assert_non_null(run);
    run->given = &given;
    run->is_client = true;
    const char *found = write_pairing_choose(run)
                            ? text("%d %s%s", run->pairing.gpu, run->pairing.nic.name,
                                   strstr(run->warnings[0], "poor pair") ? " poor" : "")
                            : write_layer_names[run->failure.layer];
    free(run);
    return found;
}

static void add_nic(const char *name, const char *device, int node) {
    const char *folder = text("sys/class/infiniband/%s", name);
    link_device(folder, text("%s/infiniband/%s", device, name));
    add_pci(device, node);
    link_device(text("sys/class/infiniband/%s/device", name), device);
    put(text("sys/class/infiniband/%s/ports/1/state", name), "4: ACTIVE\n");
    put(text("sys/class/infiniband/%s/ports/1/link_layer", name), "InfiniBand\n");
    put(text("sys/class/infiniband/%s/ports/1/gids/0", name),
        "fe80:0000:0000:0000:0a00:27ff:fe00:0001\n");
}

static void the_nearest_pair_is_chosen(void **state) {
    (void)state;
    add_gpus();
    setenv("SYSFS_PATH", sysfs, 1);
    add_nic("mlx5_0", "pci0000:40/0000:40:01.0/0000:41:00.0", 0);
    assert_string_equal(pair_for(NULL, NULL), "0 mlx5_0 poor");
    add_nic("mlx5_1", "pci0000:a0/0000:a0:02.0/0000:a2:00.0", 1);
    assert_string_equal(pair_for(NULL, NULL), "2 mlx5_1");
    assert_string_equal(pair_for("1", NULL), "1 mlx5_0 poor");
    assert_string_equal(pair_for(NULL, "mlx5_0"), "0 mlx5_0 poor");
    assert_string_equal(pair_for("00000000:a1:00.0", NULL), "2 mlx5_1");
    assert_string_equal(pair_for("17:00.0", "mlx5_1"), "1 mlx5_1 poor");
    assert_string_equal(pair_for("3", NULL), "pairing");
    assert_string_equal(pair_for("0", "mlx5_9"), "pairing");
}

static void the_cpu_posts_from_a_gpu_by_verbs(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"cuda", "cpu", "verbs"}, {"cuda", "gpu", "mlx5"}, {"cpu", "cpu", "mlx5"}};
    static write_run run;
    for (size_t i = 0; i < COUNT(cases); i++) {
        arguments given = {.via = "mlx5", .device = cases[i][0], .write.initiator = cases[i][1]};
        run = (write_run){.given = &given, .is_client = true};
        assert_true(write_pairing_choose(&run));
        assert_string_equal(run.pairing.via, cases[i][2]);
        assert_int_equal(strstr(run.warnings[0], "goes by verbs") != NULL, i == 0);
    }
}

int main(int argc, char **argv) {
    support_start(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_bound_needs_its_evidence),
        cmocka_unit_test(a_regression_exceeds_both_spreads),
        cmocka_unit_test(noise_hides_no_regression),
        cmocka_unit_test(sides_that_differ_are_named),
        cmocka_unit_test(loopback_needs_both_the_address_and_the_port),
        cmocka_unit_test(the_nearest_pair_is_chosen),
        cmocka_unit_test(the_cpu_posts_from_a_gpu_by_verbs), /* on the machine of the last */
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
