// Where scalar is the best ISA, half weights widen once, unless it is asked for by name.
#include "runtime/node.h"
#include "runtime/pool.h"
#include "tests/elements.h"
#include "tests/support.h"

using namespace ow;
using namespace ow::test;
using enum DType;

int main() {
  static char cap[] = "OPWRIGHT_ISA=scalar";
  putenv(cap);
  for (DType half : {f16, bf16}) {
    const GuardedTensor a(half, {2, 70}), b(half, {70, 5}), y(half, {2, 5});
    for (int i = 0; i < 140; ++i) set(a, i, i / 70 + 1);
    for (int i = 0; i < 350; ++i) set(b, i, i < 50 ? i % 5 : 0);
    CheckedNode node(node_type("MatMul"), {});
    node.absorb(std::vector<Tensor>{{}, b});
    const Tensor inputs[] = {a, {}, {}, {}};
    Tensor output = y;
    node.run(inputs, {&output, 1}, PoolParallel(1));
    for (int i = 0; i < 10; ++i) OW_CHECK(get(y, i) == 10 * (i / 5 + 1) * (i % 5), "element %d", i);
  }
  OW_CHECK(UsageCounter::snapshot()["gemm.f32.scalar"] == 2, "weights stayed half");
  return finish();
}
