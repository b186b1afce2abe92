// An fp32-accurate GEMM on three fp16 products: split both operands, then multiply through a ring.
// M and N leave ragged tiles, the ring wraps, each CTA takes three jobs, and K has a short run.

// RUN: kix-opt %s --emit=case -o %t
// RUN: check-case %S/Inputs/gemm.mlir %t | FileCheck %s
// CHECK: no spills
// CHECK: passed

#rows = #tile.layout<register = [[0, 1], [0, 2]], lane = [[0, 4], [0, 8], [0, 16], [1, 0], [2, 0]], warp = [[4, 0], [8, 0]]>
#row = #tile.layout<register = [], lane = [[0, 0], [0, 0], [0, 0], [1, 0], [2, 0]], warp = [[4, 0], [8, 0]]>
#acc = #tile.layout<register = [[0, 1], [8, 0]], lane = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warp = [[16, 0], [32, 0], [64, 0]]>
!values = tensor<16x352xf32, #rows>
!terms = tensor<16x352xf16, #rows>
!scale = tensor<16x1xf32, #row>
!bits = tensor<16x1xi32, #row>
!sum = tensor<128x192xf32, #acc>
!a = !tile.shared<128 x 64 x f16, swizzle 128>
!b = !tile.shared<192 x 64 x f16, swizzle 128>
!a_term = !tile.shared<128 x 32 x f16, swizzle 128>
!b_term = !tile.shared<192 x 32 x f16, swizzle 128>
#along = affine_map<(i, k)[job] -> (job * 16 + i, k)>
#across = affine_map<(i, k)[job] -> (k, job * 16 + i)>
#one = affine_map<(i, k)[job] -> (job * 16 + i)>
#high = affine_map<(i, k)[job] -> (job * 16 + i, (k floordiv 32) * 64 + k mod 32)>
#low = affine_map<(i, k)[job] -> (job * 16 + i, (k floordiv 32) * 64 + k mod 32 + 32)>

tile.buffer input @input_1 : tensor<300x352xf32>
tile.buffer input @input_2 : tensor<352x200xf32>
tile.buffer output @out : tensor<300x200xf32>
// A line of 128 bytes holds 32 high terms, then 32 low ones.
tile.buffer scratch @a_packed : tensor<300x704xf16>
tile.buffer scratch @b_packed : tensor<200x704xf16>
tile.buffer scratch @a_scale : tensor<300xf32>
tile.buffer scratch @b_scale : tensor<200xf32>

tile.kernel @split jobs 19 warps 4 {
  %job = tile.job
  // The scale is the power of two that puts a row's largest magnitude in [2^14, 2^15).
  %exponent = arith.constant dense<0x7f800000> : !bits
  %least = arith.constant dense<0x07800000> : !bits
  %up = arith.constant dense<0x86000000> : !bits
  %down = arith.constant dense<0x07000000> : !bits

  %a = tile.load @input_1 #along[%job] : !values
  %a_size = math.absf %a : !values
  %a_max = tile.reduce max %a_size along [1] : !values
  %a_bits = arith.bitcast %a_max : !scale to !bits
  %a_power = arith.andi %a_bits, %exponent : !bits
  %a_safe = arith.maxsi %a_power, %least : !bits
  %a_up = arith.subi %up, %a_safe : !bits
  %a_down = arith.subi %a_safe, %down : !bits
  %a_factor = arith.bitcast %a_up : !bits to !scale
  %a_undo = arith.bitcast %a_down : !bits to !scale
  %a_factors = tile.broadcast %a_factor : !scale to !values
  %a_scaled = arith.mulf %a, %a_factors : !values
  %a_high, %a_low = tile.split f16x3 %a_scaled : !values
  tile.store %a_high, @a_packed #high[%job] : !terms
  tile.store %a_low, @a_packed #low[%job] : !terms
  tile.store %a_undo, @a_scale #one[%job] : !scale

  %b = tile.load @input_2 #across[%job] : !values
  %b_size = math.absf %b : !values
  %b_max = tile.reduce max %b_size along [1] : !values
  %b_bits = arith.bitcast %b_max : !scale to !bits
  %b_power = arith.andi %b_bits, %exponent : !bits
  %b_safe = arith.maxsi %b_power, %least : !bits
  %b_up = arith.subi %up, %b_safe : !bits
  %b_down = arith.subi %b_safe, %down : !bits
  %b_factor = arith.bitcast %b_up : !bits to !scale
  %b_undo = arith.bitcast %b_down : !bits to !scale
  %b_factors = tile.broadcast %b_factor : !scale to !values
  %b_scaled = arith.mulf %b, %b_factors : !values
  %b_high, %b_low = tile.split f16x3 %b_scaled : !values
  tile.store %b_high, @b_packed #high[%job] : !terms
  tile.store %b_low, @b_packed #low[%job] : !terms
  tile.store %b_undo, @b_scale #one[%job] : !scale
}

tile.kernel @gemm jobs 6 warps 12 ctas 2 {
  %ring = tile.ring depth 5 in_flight 3 of [!a, !b]
  %job = tile.job
  %first_row = tile.apply affine_map<()[job] -> ((job floordiv 2) * 128)>[%job]
  %first_column = tile.apply affine_map<()[job] -> ((job mod 2) * 192)>[%job]
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %stages = arith.constant 11 : index

  tile.role warps 1 registers 24 {
    scf.for %k = %c0 to %stages step %c1 {
      %slot = tile.acquire %ring
      %a = tile.part %slot[0] : !a
      %b = tile.part %slot[1] : !b
      tile.copy @a_packed view [300, 704] strides [704, 1] offset 0 box [128, 64]
          at affine_map<()[row, k] -> (row, k * 64)>[%first_row, %k] to %a : !a
      tile.copy @b_packed view [200, 704] strides [704, 1] offset 0 box [192, 64]
          at affine_map<()[row, k] -> (row, k * 64)>[%first_column, %k] to %b : !b
      tile.publish %slot
    }
  }

  tile.role warps 8 registers 240 {
    %zero = arith.constant dense<0.0> : !sum
    %total = scf.for %k = %c0 to %stages step %c1 iter_args(%sum = %zero) -> !sum {
      %slot = tile.take %ring
      %a = tile.part %slot[0] : !a
      %b = tile.part %slot[1] : !b
      %a_high = tile.slice %a[0, 0] : !a to !a_term
      %a_low = tile.slice %a[0, 32] : !a to !a_term
      %b_high = tile.slice %b[0, 0] : !b to !b_term
      %b_low = tile.slice %b[0, 32] : !b to !b_term
      %next = tile.product [%a_high, %a_low], [%b_high, %b_low] plus %sum
          : (!a_term, !a_term, !b_term, !b_term, !sum) -> !sum
      tile.release %slot
      scf.yield %next : !sum
    } {tile.overlap, tile.promote = 4}
    %row_scale = tile.load @a_scale affine_map<(i, j)[row] -> (row + i)>[%first_row] : !sum
    %column_scale = tile.load @b_scale affine_map<(i, j)[column] -> (column + j)>[%first_column] : !sum
    %partly = arith.mulf %total, %row_scale : !sum
    %result = arith.mulf %partly, %column_scale : !sum
    tile.store %result, @out affine_map<(i, j)[row, column] -> (row + i, column + j)>
        [%first_row, %first_column] : !sum
  }
}
