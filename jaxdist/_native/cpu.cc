// Tells the loader which instruction sets this CPU has.

#include <string_view>

extern "C" [[gnu::visibility("default")]] int jaxdist_cpu_has(const char* instruction_set) {
  const std::string_view name = instruction_set;
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (name == "avx2" || name == "avx2_wide") return avx2;
  if (name == "avx512") {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  }
#endif
  return name == "baseline";
}
