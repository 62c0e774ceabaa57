// Inline PTX on plain values, against results that were worked out by hand. It needs an A100.
#include <cstdint>

#include "checking.h"

#define OF(Result, out, text, ...) \
  [&] { \
    Result result; \
    asm volatile(text : out(result) : __VA_ARGS__); \
    return result; \
  }()
#define WORD(...) OF(uint32_t, "=r", __VA_ARGS__)
#define LONG(...) OF(uint64_t, "=l", __VA_ARGS__)
#define SHORT(...) OF(uint16_t, "=h", __VA_ARGS__)
#define FLOAT(...) OF(float, "=f", __VA_ARGS__)

__global__ void integers(int minus_seven, uint32_t bytes) {
  IN_KERNEL(WORD("add.s32 %0, %1, 0x7fffffff;", "r"(1)) == 0x80000000);
  IN_KERNEL(WORD("mul.hi.s32 %0, %1, 3;", "r"(minus_seven)) == ~0u && WORD("mul.hi.u32 %0, %1, 3;", "r"(minus_seven)) == 2);
  IN_KERNEL(LONG("mad.wide.s32 %0, %1, 2, %2;", "r"(minus_seven), "l"(1ull << 32)) == (1ull << 32) - 14);
  IN_KERNEL(WORD("div.s32 %0, %1, 2;", "r"(minus_seven)) == -3u && WORD("abs.s32 %0, %1;", "r"(minus_seven)) == 7);
  IN_KERNEL(WORD("min.u32 %0, %1, 5;", "r"(minus_seven)) == 5 && WORD("min.s32 %0, %1, 5;", "r"(minus_seven)) == -7u);
  IN_KERNEL(WORD("shr.s32 %0, %1, 40;", "r"(minus_seven)) == ~0u && WORD("shl.b32 %0, %1, 32;", "r"(bytes)) == 0);
  IN_KERNEL(WORD("shf.l.wrap.b32 %0, %1, %1, 8;", "r"(bytes)) == 0x34567892);
  IN_KERNEL(WORD("bfe.u32 %0, %1, 4, 8;", "r"(bytes)) == 0x67 && WORD("bfe.s32 %0, %1, 28, 8;", "r"(bytes)) == -7u);
  IN_KERNEL(WORD("bfi.b32 %0, 0xabc, %1, 8, 8;", "r"(bytes)) == 0x9234bc78);
  IN_KERNEL(WORD("bfind.u32 %0, %1;", "r"(40)) == 5 && WORD("bfind.s32 %0, %1;", "r"(minus_seven)) == 2);
  IN_KERNEL(WORD("clz.b32 %0, %1;", "r"(40)) == 26 && WORD("brev.b32 %0, %1;", "r"(6)) == 0x60000000);
  IN_KERNEL(WORD("popc.b32 %0, %1;", "r"(minus_seven)) == 30);
  IN_KERNEL(WORD("prmt.b32 %0, %1, 0xee, 0xb403;", "r"(bytes)) == 0xffee7892);
  IN_KERNEL(WORD("lop3.b32 %0, %1, 0xff00, 1, %2;", "r"(bytes), "n"((0xf0 & 0xcc) | 0xaa)) == 0x5601);
  IN_KERNEL(WORD("dp4a.s32.u32 %0, %1, 0x01000002, 5;", "r"(bytes)) == -110 + 2 * 0x78 + 5);
  IN_KERNEL(WORD("{ .reg .b16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {high, low}; }", "r"(bytes)) == 0x56789234);
  IN_KERNEL(WORD("{\n\t.reg .pred p, q;\n\tsetp.lt.s32 p|q, %1, 0;\n\tselp.u32 %0, 4, 9, q;\n\t@p add.u32 %0, %0, 1;\n\t"
                 "@!p add.u32 %0, %0, 100; // no\n}", "r"(minus_seven)) == 10);
  IN_KERNEL(WORD("{ .reg .pred p; mov.u32 %0, 1; AGAIN: mul.lo.u32 %0, %0, 3; setp.lt.u32 p, %0, %1; @p bra AGAIN; }", "r"(50)) == 81);
}

__global__ void floats(float third) {
  IN_KERNEL(FLOAT("ex2.approx.ftz.f32 %0, %1;", "f"(3.f)) == 8 && FLOAT("add.ftz.f32 %0, %1, 0f00000000;", "f"(1e-40f)) == 0);
  IN_KERNEL(FLOAT("fma.rn.sat.f32 %0, %1, 0f40800000, 1.0;", "f"(third)) == 1);
  IN_KERNEL(FLOAT("div.rz.f32 %0, 1.0, %1;", "f"(3.f)) < third && FLOAT("rcp.rn.f32 %0, %1;", "f"(3.f)) == third);
  IN_KERNEL(fabsf(FLOAT("tanh.approx.f32 %0, %1;", "f"(0.5f)) - 0.46212f) < 1e-3f);
  IN_KERNEL(WORD("cvt.rni.s32.f32 %0, %1;", "f"(-2.5f)) == -2u && WORD("cvt.rzi.sat.u8.f32 %0, %1;", "f"(300.f)) == 255);
  IN_KERNEL(FLOAT("cvt.rmi.f32.f32 %0, %1;", "f"(-third)) == -1 && FLOAT("cvt.rz.f32.u32 %0, %1;", "r"(~0u)) == 4294967040.f);
  IN_KERNEL(SHORT("cvt.rn.f16.f32 %0, %1;", "f"(third)) == 0x3555 && FLOAT("cvt.f32.f16 %0, %1;", "h"(uint16_t{0xc000})) == -2);
  IN_KERNEL(WORD("cvt.rn.bf16x2.f32 %0, %1, %2;", "f"(1.f), "f"(third)) == 0x3f803eab);
  IN_KERNEL(WORD("cvt.rna.tf32.f32 %0, %1;", "f"(third)) == 0x3eaaa000);
  IN_KERNEL(WORD("fma.rn.f16x2 %0, %1, %1, %1;", "r"(0x40003c00)) == 0x46004000);
}

__global__ void threads(float* cells, uint32_t* count) {
  __shared__ uint32_t passed[64];
  const uint32_t own = threadIdx.x, lane = own % 32;
  IN_KERNEL(WORD("mov.u32 %0, %%laneid;", ) == lane && WORD("mov.u32 %0, %%lanemask_le;", ) == (2u << lane) - 1);
  IN_KERNEL(WORD("{ .reg .pred p; shfl.sync.up.b32 %0|p, %1, 2, 0x1800, 0xffffffff; @!p mov.u32 %0, 99; }", "r"(own)) == (own % 8 < 2 ? 99 : own - 2));
  IN_KERNEL(WORD("shfl.sync.bfly.b32 %0, %1, 5, 31, -1;", "r"(own)) == (own ^ 5));
  IN_KERNEL(WORD("{ .reg .pred p; setp.lt.u32 p, %1, 3; vote.sync.ballot.b32 %0, !p, -1; }", "r"(lane)) == ~7u);
  IN_KERNEL(WORD("redux.sync.max.u32 %0, %1, 0xffffffff;", "r"(own)) == (own | 31));

  const uint32_t first = WORD("{ .reg .u64 wide; cvta.to.shared.u64 wide, %1; cvt.u32.u64 %0, wide; }", "l"(passed));
  asm volatile("st.shared.u32 [%0], %1;" ::"r"(first + 4 * own), "r"(own) : "memory");
  if (own < 32) {
    asm volatile("bar.arrive 1, 64;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 64;" ::: "memory");
    IN_KERNEL(WORD("ld.shared.u32 %0, [%1+-128];", "r"(first + 4 * own)) == own - 32);
  }

  float4 four;
  asm volatile("ld.global.nc.L1::no_allocate.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(four.x), "=f"(four.y), "=f"(four.z), "=f"(four.w) : "l"(cells + 4 * own));
  asm volatile("st.global.cs.v2.f32 [%0+1024], {%1, %2};" ::"l"(cells + 2 * own), "f"(four.w), "f"(four.x));
  asm volatile("red.release.gpu.global.add.u32 [%0], 2;" ::"l"(count));
  while (WORD("ld.acquire.gpu.global.u32 %0, [%1];", "l"(count)) < 128) continue;
  IN_KERNEL(cells[256 + 2 * (63 - own)] == 4 * (63 - own) + 3);
}

int main() {
  const Managed<float> cells(384, [](int index) { return index; });
  const Managed<uint32_t> count(1);
  integers<<<1, 1>>>(-7, 0x92345678), floats<<<1, 1>>>(1.f / 3);
  threads<<<1, 64>>>(cells.data, count.data);
  EXPECT(count[0] == 128);
  puts("done");
}
