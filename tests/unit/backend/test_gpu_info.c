/* Descriptions of GPUs: finding one by name, and the rates that follow from its properties. */
#include <string.h>

#include "backend/gpu/catalog.h"
#include "tests/support/check.h"

static GpuInfo find(const char *name) {
    GpuInfo gpu;
    CHECK_OK(gpu_catalog_find(name, &gpu, &test_error));
    return gpu;
}

TEST(names_are_forgiving) {
    static const struct {
        const char *given, *found;
        double gib;
    } CASES[] = {
        {"RTX 3060", "GeForce RTX 3060", 12},
        {"3060", "GeForce RTX 3060", 12},
        {"rtx3060ti", "GeForce RTX 3060 Ti", 8},
        {"rtx_4070-ti SUPER", "GeForce RTX 4070 Ti Super", 16},
        {"NVIDIA GeForce RTX 4090", "GeForce RTX 4090", 24},
        {"RTX 4060 Ti 16 GB", "GeForce RTX 4060 Ti", 16},
        {"Tesla T4", "T4", 15},
        {"t4 16gb", "T4", 15},
        {"A10", "A10", 22.5},
        {"NVIDIA A10G", "A10G", 22.5},
        {"a100", "A100 40GB", 40},
        {"NVIDIA A100-SXM4-80GB", "A100 80GB", 80},
        {"NVIDIA A100-PCIE-40GB", "A100 40GB", 40},
        {"NVIDIA H100 80GB HBM3", "H100", 80},
        {"NVIDIA H100 PCIe", "H100 PCIe", 80},
        {"Tesla V100-SXM2-32GB", "V100", 32},
    };
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        const GpuInfo gpu = find(CASES[i].given);
        CHECK_TEXT(gpu.name, CASES[i].found);
        CHECK_INT(gpu.memory_bytes, (int64_t)(CASES[i].gib * GIB));
    }
}

TEST(every_entry_is_found_by_its_own_name) {
    GpuInfo gpu;
    for (int i = 0; gpu_catalog_at(i, &gpu); i++)
        CHECK_TEXT(find(gpu.name).name, gpu.name);
}

/* A laptop's GPU has other figures than its namesake, so it must not be taken for it. */
TEST(an_unknown_name_is_refused_with_the_list) {
    const char *const NAMES[] = {"", "RTX", "306", "RTX 3060 Laptop GPU", "8GB", "RX 7900"};
    for (int i = 0; i < COUNT_OF(NAMES); i++) {
        GpuInfo gpu;
        CHECK(!gpu_catalog_find(NAMES[i], &gpu, &test_error));
        CHECK_HOLDS(test_error.message, "T4, GTX 1650");
        CHECK_HOLDS(test_error.message, "RTX 5090");
    }
}

TEST(rates_are_those_of_the_data_sheets) {
    static const struct {
        const char *name;
        double teraflops[5]; /* by GpuMath */
    } SHEETS[] = {
        {"T4", {8.1, 0, 65, 0, 0}},
        {"RTX 2080 Ti", {13.4, 0, 53.8, 0, 0}},
        {"A100", {19.5, 156, 312, 312, 0}},
        {"A10", {31.2, 62.5, 125, 125, 0}},
        {"A10G", {35, 35, 70, 70, 0}},
        {"RTX 3090", {35.6, 35.6, 71, 71, 0}},
        {"L4", {30.3, 60.5, 121, 121, 242}},
        {"RTX 4090", {82.6, 82.6, 165, 165, 330}},
        {"H100", {67, 494.5, 989, 989, 1979}},
        {"H100 PCIe", {51, 378, 756, 756, 1513}},
        {"RTX 5090", {104.8, 104.8, 209.5, 209.5, 419}},
    };
    for (int i = 0; i < COUNT_OF(SHEETS); i++) {
        const GpuInfo gpu = find(SHEETS[i].name);
        for (GpuMath math = GPU_MATH_FP32; math <= GPU_MATH_FP8; math++) {
            const double sheet = SHEETS[i].teraflops[math];
            CHECK_NEAR(gpu_peak_flops(&gpu, math) / 1e12, sheet, 0.01 * sheet);
            CHECK(gpu_supports(&gpu, math) == (sheet > 0));
        }
    }
}

/* Or a run in fp32 would report more than the peak. */
TEST(only_hopper_multiplies_fp32_on_its_tensor_cores) {
    const GpuInfo h100 = find("H100"), a100 = find("A100");
    CHECK_NEAR(gpu_peak_flops(&h100, gpu_math_of(&h100, DTYPE_F32, false)) / 1e12, 989.0 / 6, 1);
    CHECK(gpu_math_of(&h100, DTYPE_F32, true) == GPU_MATH_TF32);
    CHECK(gpu_math_of(&a100, DTYPE_F32, false) == GPU_MATH_FP32);
    CHECK(!gpu_supports(&a100, GPU_MATH_SPLIT_FP32));
}

TEST(an_unlisted_gpu_is_priced_by_its_properties) {
    const GpuInfo laptop = {.name = "NVIDIA GeForce RTX 3060 Laptop GPU",
                            .capability = 86,
                            .sm_count = 30,
                            .clock_hz = 1.425e9,
                            .pcie_generation = 3,
                            .pcie_lanes = 8};
    CHECK_NEAR(gpu_peak_flops(&laptop, GPU_MATH_FP32) / 1e12, 10.9, 0.1);
    CHECK_NEAR(gpu_peak_flops(&laptop, GPU_MATH_FP16) / 1e12, 21.9, 0.1);
    CHECK_NEAR(gpu_link_bandwidth(&laptop), 6.56e9, 1);
}

TEST(a_missing_type_is_refused_with_the_cure) {
    const GpuInfo t4 = find("T4"), a100 = find("A100"), l4 = find("L4");
    CHECK(!gpu_check_type(&t4, DTYPE_BF16, &test_error));
    CHECK_HOLDS(test_error.message, "this is the T4; use fp16");
    CHECK(!gpu_check_type(&a100, DTYPE_E4M3, &test_error));
    CHECK_HOLDS(test_error.message, "turn fp8 off");
    CHECK_OK(gpu_check_type(&t4, DTYPE_F16, &test_error));
    CHECK_OK(gpu_check_type(&a100, DTYPE_BF16, &test_error));
    CHECK_OK(gpu_check_type(&l4, DTYPE_E4M3, &test_error));
}

TEST(blocks_fit_as_the_driver_counts_them) {
    const GpuInfo t4 = find("T4"), rtx3060 = find("3060");
    CHECK_INT(gpu_blocks_per_sm(&t4, 32 * KIB), 2);
    CHECK_INT(gpu_blocks_per_sm(&t4, 64 * KIB + 1), 0);
    CHECK_INT(gpu_blocks_per_sm(&rtx3060, 49 * KIB), 2);
    CHECK_INT(gpu_blocks_per_sm(&rtx3060, 50 * KIB), 1);
    CHECK_INT(gpu_blocks_per_sm(&rtx3060, 99 * KIB), 1);
    CHECK_INT(gpu_blocks_per_sm(&rtx3060, 100 * KIB), 0);
}

TEST(a_profile_restricts_the_code_paths_and_no_more) {
    GpuInfo gpu = find("H100");
    const GpuInfo ada = find("4090");
    gpu.code_capability = SM_AMPERE;
    gpu_restrict_to(&gpu, &ada);
    CHECK_TEXT(gpu.name, "H100 as GeForce RTX 4090");
    CHECK(gpu.capability == SM_ADA && gpu.code_capability == SM_AMPERE && !gpu.has_wgmma);
    CHECK_INT(gpu.shared_per_block, 99 * KIB);
    CHECK_INT(gpu.sm_count, 132);
}
