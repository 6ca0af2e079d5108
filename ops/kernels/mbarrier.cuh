// What sm_90 and later have: mbarriers that count bytes, and sending to the blocks of a cluster.
#pragma once

#include "ops/kernels/prelude.cuh"

// Orders the threads' writes to shared memory before the tensor cores' reads of it.
DEVICE void FenceProxyAsync() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// An mbarrier in shared memory. A phase ends once all arrivals and all the bytes that they announce
// are in. Phases are told apart by their parity.
class Mbarrier {
 public:
  DEVICE void Initialize(u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }

  // Comes after initializing, and before the barrier that lets other threads begin.
  static DEVICE void FenceInit() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    FenceProxyAsync();
  }

  DEVICE void Arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  DEVICE void ArriveAndExpectTx(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  // Arrives once this thread's calls of CpAsync have landed.
  DEVICE void ArriveAfterCpAsync() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address())
                 : "memory");
  }

  DEVICE void Wait(u32 parity) {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  // Arrive and Wait between the blocks of a cluster, which order the stores that came before.
  DEVICE void ArriveRemote(int rank) {
    asm volatile(
        "{ .reg .b32 barrier;\n"
        "mapa.shared::cluster.u32 barrier, %0, %1;\n"
        "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [barrier]; }" ::"r"(address()),
        "r"(rank)
        : "memory");
  }
  DEVICE void WaitForRemote(u32 parity) {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  DEVICE u32 address() const { return SharedAddress(this); }

 private:
  u64 state_;
};

// Tells a block when all that the kBlocks blocks of its cluster send to it has arrived. In each of
// them, threads 0 to kThreads - 1 call Expect, then Send any number of times, then Wait. It serves
// once.
template <int kBlocks, int kThreads>
class ClusterExchange {
 public:
#if __CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 1
  // Asynchronous stores count their bytes on the receiver's barrier.
  DEVICE void Initialize() {
    barrier_.Initialize(1);
    Mbarrier::FenceInit();
  }

  DEVICE void Expect(u32 bytes) {
    if (Thread() == 0) barrier_.ArriveAndExpectTx(bytes);
  }

  DEVICE void Send(int rank, Vector<f32, 4>* to, const f32* values) {
    asm volatile(
        "{ .reg .b32 to, barrier;\n"
        "mapa.shared::cluster.u32 to, %0, %2;\n"
        "mapa.shared::cluster.u32 barrier, %1, %2;\n"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, %6}, "
        "[barrier]; }" ::"r"(SharedAddress(to)),
        "r"(barrier_.address()), "r"(rank), "f"(values[0]), "f"(values[1]), "f"(values[2]),
        "f"(values[3])
        : "memory");
  }

  // The senders release at the cluster's scope, which a wait at the block's would not acquire.
  DEVICE void Wait() { barrier_.WaitForRemote(0); }
#else
  // CUDA 12.0 has no st.async. Each thread makes plain stores, and then arrives at every block.
  DEVICE void Initialize() {
    barrier_.Initialize(kBlocks * kThreads);
    Mbarrier::FenceInit();
  }

  DEVICE void Expect(u32) {}

  DEVICE void Send(int rank, Vector<f32, 4>* to, const f32* values) {
    *MapSharedRank(to, rank) = {values[0], values[1], values[2], values[3]};
  }

  DEVICE void Wait() {
#pragma unroll
    for (int rank = 0; rank < kBlocks; ++rank) barrier_.ArriveRemote(rank);
    barrier_.WaitForRemote(0);
  }
#endif

 private:
  Mbarrier barrier_;
};
