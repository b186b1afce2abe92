// The lowering that docs/architecture.md follows.

// RUN: kix-opt %s --kix-decompose | FileCheck %s --check-prefix=CORE
// RUN: kix-opt %s --kix-fuse | FileCheck %s --check-prefix=FUSED
// RUN: kix-opt %s --emit=tile -o %t.mlir && FileCheck %s --check-prefix=TILE < %t.mlir
// RUN: kix-opt %t.mlir --emit=ptx -o %t.ptx && FileCheck %s --check-prefix=PTX < %t.ptx

//     CORE: kix.contract matmul over [512]
//    FUSED: kix.fused contract "0.linear"
// FUSED-NOT: kix.fused
//     TILE: tile.kernel @{{.*}}pack_columns
//     TILE: tile.ring depth 4
//     TILE: tile.role warps 8 registers 240 turns
//     TILE: tile.split f16x3
//     TILE: tile.product
//     TILE: tile.role warps 1 registers 24
//      PTX: wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16
kix.problem @layer version 1 {
  %x = kix.input f32[16384, 512]
  %weight = kix.parameter "weight" f32[128, 512]
  %bias = kix.parameter "bias" f32[128]
  %y = kix.linear(%x, %weight, %bias)
  %z = kix.elementwise relu(%y)
  kix.output %z
}
