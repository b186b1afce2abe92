// RUN: kix-opt %s --tile-merge-preparations | FileCheck %s --check-prefix=MERGE
// RUN: kix-opt %s --tile-split-arithmetic | FileCheck %s --check-prefix=SPLIT
// RUN: kix-opt %s --tile-split-arithmetic --tile-pipeline-dots --tile-persist --tile-derive-sync \
// RUN:   | kix-opt | FileCheck %s --check-prefix=ALL

#row = #tile.layout<register = [], lane = [[1], [2], [4], [8], [16]], warp = []>
#acc = #tile.layout<register = [[0, 1], [8, 0]], lane = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warp = [[16, 0], [32, 0]]>
#each = affine_map<(i)[job] -> (job * 32 + i)>
!row = tensor<32xf32, #row>
!sum = tensor<64x64xf32, #acc>
!term = !tile.shared<64 x 64 x f16, swizzle 128>

tile.buffer input @x : tensor<96xf32>
tile.buffer parameter @w : tensor<96xf32>
tile.buffer scratch @from_x : tensor<96xf32>
tile.buffer scratch @first : tensor<96xf32>
tile.buffer scratch @second : tensor<96xf32>
tile.buffer scratch @terms : tensor<64x1024xf16>
tile.buffer output @out : tensor<512x64xf32>

// Kernels that read an input, or overwrite what an earlier one touched, stay where they are.
//      MERGE: tile.kernel @pack_first jobs 5
//      MERGE:   scf.if
//      MERGE:     tile.store %{{.+}}, @first
//      MERGE:   else
//      MERGE:     tile.store %{{.+}}, @second
//      MERGE: tile.kernel @reads_input jobs 3
//  MERGE-NOT: tile.kernel @pack_second
//      MERGE: tile.kernel @overwrites jobs 3
tile.kernel @reads_input jobs 3 warps 1 {
  %job = tile.job
  %values = tile.load @x #each[%job] : !row
  tile.store %values, @from_x #each[%job] : !row
}
tile.kernel @pack_first jobs 3 warps 1 {
  %job = tile.job
  %values = tile.load @w #each[%job] : !row
  tile.store %values, @first #each[%job] : !row
}
tile.kernel @pack_second jobs 2 warps 1 {
  %job = tile.job
  %values = tile.load @w #each[%job] : !row
  tile.store %values, @second #each[%job] : !row
}
tile.kernel @overwrites jobs 3 warps 1 {
  %job = tile.job
  %values = tile.load @w #each[%job] : !row
  tile.store %values, @from_x #each[%job] : !row
}

// SPLIT-LABEL: tile.kernel @multiply
//       SPLIT:   %[[SLOT:.+]] = tile.take
//       SPLIT:   %[[HIGH:.+]] = tile.part %[[SLOT]][0]
//       SPLIT:   %[[LOW:.+]] = tile.part %[[SLOT]][1]
//  SPLIT-NEXT:   %[[ONE:.+]] = tile.dot %[[HIGH]], %[[LOW]] plus

//  SPLIT-NEXT:   %[[TWO:.+]] = tile.dot %[[LOW]], %[[HIGH]] plus %[[ONE]]
//  SPLIT-NEXT:   %[[THREE:.+]] = tile.dot %[[HIGH]], %[[HIGH]] plus %[[TWO]]
//  SPLIT-NEXT:   tile.await %[[THREE]]

// ALL-LABEL: tile.kernel @multiply jobs 2 warps 5 cluster 2
//       ALL:   tile.ring {{.+}} {fillers = 1 : i64, multicast, takers = 8 : i64}
//       ALL:   tile.role warps 4
//       ALL:     scf.for
//       ALL:       scf.for
//       ALL:         scf.for {{.+}} iter_args(%[[EARLIER:.+]] = %{{.+}}, %[[HELD:.+]] = %{{.+}})
//       ALL:           tile.await %[[EARLIER]] {pending = 1 : i64}
//  ALL-NEXT:           tile.release %[[HELD]]
//       ALL:         %[[PARTIAL:.+]] = tile.await %{{.+}} {pending = 0 : i64}
//       ALL:         arith.addf %{{.+}}, %[[PARTIAL]]
//       ALL:   tile.acquire %{{.+}} {bytes = 16384 : i64}
tile.kernel @multiply jobs 8 warps 5 ctas 2 cluster 2 {
  %ring = tile.ring depth 3 of [!term, !term]
  %job = tile.job
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  tile.role warps 4 {
    %zero = arith.constant dense<0.0> : !sum
    %total = scf.for %k = %c0 to %c8 step %c1 iter_args(%sum = %zero) -> !sum {
      %slot = tile.take %ring
      %high = tile.part %slot[0] : !term
      %low = tile.part %slot[1] : !term
      %next = tile.product [%high, %low], [%high, %low] plus %sum
          : (!term, !term, !term, !term, !sum) -> !sum
      tile.release %slot
      scf.yield %next : !sum
    } {tile.overlap, tile.promote = 4}
    tile.store %total, @out affine_map<(i, j)[job] -> (job * 64 + i, j)>[%job] : !sum
  }
  tile.role warps 1 {
    scf.for %k = %c0 to %c8 step %c1 {
      %slot = tile.acquire %ring
      %high = tile.part %slot[0] : !term
      %low = tile.part %slot[1] : !term
      tile.copy @terms view [64, 1024] strides [1024, 1] offset 0 box [64, 64]
          at affine_map<()[k] -> (0, k * 128)>[%k] to %high {multicast} : !term
      tile.copy @terms view [64, 1024] strides [1024, 1] offset 0 box [64, 64]
          at affine_map<()[k] -> (0, k * 128 + 64)>[%k] to %low : !term
      tile.publish %slot
    }
  }
}
