// relu(causal(q kᵀ)) v on three fp16 products. Q and the scores are register operands, the scores
// never leave the SM, and key blocks above the diagonal are skipped. Each token of q, k and v, and each
// row of a block of weights, is scaled as in gemm.mlir.

// RUN: kix-opt %s --emit=case -o %t
// RUN: check-case %S/Inputs/attention.mlir %t | FileCheck %s
// CHECK: no spills
// CHECK: passed

#rows = #tile.layout<register = [[0, 1], [0, 2]], lane = [[0, 4], [0, 8], [0, 16], [0, 32], [1, 0]], warp = [[2, 0], [4, 0]]>
#columns = #tile.layout<register = [[1, 0], [2, 0]], lane = [[4, 0], [8, 0], [16, 0], [32, 0], [0, 1]], warp = [[0, 2], [0, 4]]>
#acc = #tile.layout<register = [[0, 1], [8, 0]], lane = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warp = [[16, 0], [32, 0], [64, 0]]>
#row = #tile.layout<register = [], lane = [[0, 0], [0, 0], [0, 0], [0, 0], [1, 0]], warp = [[2, 0], [4, 0]]>
#acc_row = #tile.layout<register = [[8, 0]], lane = [[0, 0], [0, 0], [1, 0], [2, 0], [4, 0]], warp = [[16, 0], [32, 0], [64, 0]]>
!tokens = tensor<64x64xf32, #rows>
!token_scale = tensor<64x1xf32, #row>
!token_bits = tensor<64x1xi32, #row>
!row_scale = tensor<128x1xf32, #acc_row>
!row_bits = tensor<128x1xi32, #acc_row>
!block = tensor<128x64xf32, #acc>
!operand = tensor<128x64xf16, #acc>
!pair = !tile.shared<128 x 64 x f16, swizzle 128>
!term = !tile.shared<64 x 64 x f16, swizzle 128>
#queries = affine_map<(i, d)[head, first] -> (head, first + i, d)>
#token = affine_map<(i, d)[head, first] -> (head, first + i)>
#key = affine_map<(i, j)[head, key] -> (head, key + j)>

tile.buffer input @input_1 : tensor<2x328x64xf32>
tile.buffer input @input_2 : tensor<2x328x64xf32>
tile.buffer input @input_3 : tensor<2x328x64xf32>
tile.buffer output @out : tensor<2x328x64xf32>
// Indexed by head, then term. V is transposed, since the tensor cores sum along rows.
tile.buffer scratch @k_packed : tensor<2x2x328x64xf16>
tile.buffer scratch @v_packed : tensor<2x2x64x328xf16>
tile.buffer scratch @k_scale : tensor<2x328xf32>
tile.buffer scratch @v_scale : tensor<2x328xf32>

tile.kernel @split jobs 12 warps 4 {
  %job = tile.job
  %head = tile.apply affine_map<()[job] -> (job floordiv 6)>[%job]
  %first = tile.apply affine_map<()[job] -> ((job mod 6) * 64)>[%job]
  %exponent = arith.constant dense<0x7f800000> : !token_bits
  %least = arith.constant dense<0x07800000> : !token_bits
  %up = arith.constant dense<0x86000000> : !token_bits
  %down = arith.constant dense<0x07000000> : !token_bits

  %k = tile.load @input_2 #queries[%head, %first] : !tokens
  %k_size = math.absf %k : !tokens
  %k_max = tile.reduce max %k_size along [1] : !tokens
  %k_bits = arith.bitcast %k_max : !token_scale to !token_bits
  %k_power = arith.andi %k_bits, %exponent : !token_bits
  %k_safe = arith.maxsi %k_power, %least : !token_bits
  %k_up = arith.subi %up, %k_safe : !token_bits
  %k_down = arith.subi %k_safe, %down : !token_bits
  %k_factor = arith.bitcast %k_up : !token_bits to !token_scale
  %k_undo = arith.bitcast %k_down : !token_bits to !token_scale
  %k_factors = tile.broadcast %k_factor : !token_scale to !tokens
  %k_scaled = arith.mulf %k, %k_factors : !tokens
  tile.store %k_undo, @k_scale #token[%head, %first] : !token_scale
  %k_high, %k_low = tile.split f16x3 %k_scaled : !tokens
  tile.store %k_high, @k_packed affine_map<(i, d)[head, first] -> (head, 0, first + i, d)>
      [%head, %first] : tensor<64x64xf16, #rows>
  tile.store %k_low, @k_packed affine_map<(i, d)[head, first] -> (head, 1, first + i, d)>
      [%head, %first] : tensor<64x64xf16, #rows>

  %v = tile.load @input_3 #queries[%head, %first] : !tokens
  %v_size = math.absf %v : !tokens
  %v_max = tile.reduce max %v_size along [1] : !tokens
  %v_bits = arith.bitcast %v_max : !token_scale to !token_bits
  %v_power = arith.andi %v_bits, %exponent : !token_bits
  %v_safe = arith.maxsi %v_power, %least : !token_bits
  %v_up = arith.subi %up, %v_safe : !token_bits
  %v_down = arith.subi %v_safe, %down : !token_bits
  %v_factor = arith.bitcast %v_up : !token_bits to !token_scale
  %v_undo = arith.bitcast %v_down : !token_bits to !token_scale
  %v_factors = tile.broadcast %v_factor : !token_scale to !tokens
  %v_scaled = arith.mulf %v, %v_factors : !tokens
  tile.store %v_undo, @v_scale #token[%head, %first] : !token_scale
  %turned = tile.convert %v_scaled : !tokens to tensor<64x64xf32, #columns>
  %v_high, %v_low = tile.split f16x3 %turned : tensor<64x64xf32, #columns>
  tile.store %v_high, @v_packed affine_map<(i, d)[head, first] -> (head, 0, d, first + i)>
      [%head, %first] : tensor<64x64xf16, #columns>
  tile.store %v_low, @v_packed affine_map<(i, d)[head, first] -> (head, 1, d, first + i)>
      [%head, %first] : tensor<64x64xf16, #columns>
}

tile.kernel @attention jobs 6 warps 12 ctas 2 {
  %ring = tile.ring depth 3 of [!pair, !pair]
  %job = tile.job
  %head = tile.apply affine_map<()[job] -> (job mod 2)>[%job]
  %first = tile.apply affine_map<()[job] -> ((2 - job floordiv 2) * 128)>[%job]
  %end = tile.apply affine_map<()[first] -> (first + 128)>[%first]
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index

  tile.role warps 1 registers 40 {
    scf.for %key = %c0 to %end step %c64 {
      %slot = tile.acquire %ring
      %k = tile.part %slot[0] : !pair
      %v = tile.part %slot[1] : !pair
      tile.copy @k_packed view [4, 328, 64] strides [20992, 64, 1] offset 0 box [2, 64, 64]
          at affine_map<()[head, key] -> (head * 2, key, 0)>[%head, %key] to %k : !pair
      tile.copy @v_packed view [256, 328] strides [328, 1] offset 0 box [128, 64]
          at affine_map<()[head, key] -> (head * 128, key)>[%head, %key] to %v : !pair
      tile.publish %slot
    }
  }

  tile.role warps 8 registers 232 {
    %zero = arith.constant dense<0.0> : !block
    %exponent = arith.constant dense<0x7f800000> : !row_bits
    %least = arith.constant dense<0x07800000> : !row_bits
    %up = arith.constant dense<0x86000000> : !row_bits
    %down = arith.constant dense<0x07000000> : !row_bits
    %q = tile.load @input_1 #queries[%head, %first] : !block
    %q_size = math.absf %q : !block
    %q_max = tile.reduce max %q_size along [1] : !block
    %q_bits = arith.bitcast %q_max : !row_scale to !row_bits
    %q_power = arith.andi %q_bits, %exponent : !row_bits
    %q_safe = arith.maxsi %q_power, %least : !row_bits
    %q_up = arith.subi %up, %q_safe : !row_bits
    %q_down = arith.subi %q_safe, %down : !row_bits
    %q_factor = arith.bitcast %q_up : !row_bits to !row_scale
    %q_undo = arith.bitcast %q_down : !row_bits to !row_scale
    %q_factors = tile.broadcast %q_factor : !row_scale to !block
    %q_scaled = arith.mulf %q, %q_factors : !block
    %q_scale = tile.broadcast %q_undo : !row_scale to !block
    %q_high, %q_low = tile.split f16x3 %q_scaled : !block
    %total = scf.for %key = %c0 to %end step %c64 iter_args(%sum = %zero) -> !block {
      %slot = tile.take %ring
      %k = tile.part %slot[0] : !pair
      %k_high = tile.slice %k[0, 0] : !pair to !term
      %k_low = tile.slice %k[64, 0] : !pair to !term
      %sums = tile.product [%q_high, %q_low], [%k_high, %k_low]
          : (!operand, !operand, !term, !term) -> !block
      %k_scale = tile.load @k_scale #key[%head, %key] : !block
      %both_scales = arith.mulf %q_scale, %k_scale : !block
      %scores = arith.mulf %sums, %both_scales : !block

      %seen = tile.inside affine_set<(i, j)[first, key] : (first + i - key - j >= 0)>[%first, %key]
          : tensor<128x64xi1, #acc>
      %positive = arith.maximumf %scores, %zero : !block
      %weights = arith.select %seen, %positive, %zero : tensor<128x64xi1, #acc>, !block
      %v_scale = tile.load @v_scale #key[%head, %key] : !block
      %w = arith.mulf %weights, %v_scale : !block
      %w_size = math.absf %w : !block
      %w_max = tile.reduce max %w_size along [1] : !block
      %w_bits = arith.bitcast %w_max : !row_scale to !row_bits
      %w_power = arith.andi %w_bits, %exponent : !row_bits
      %w_safe = arith.maxsi %w_power, %least : !row_bits
      %w_up = arith.subi %up, %w_safe : !row_bits
      %w_down = arith.subi %w_safe, %down : !row_bits
      %w_factor = arith.bitcast %w_up : !row_bits to !row_scale
      %w_undo = arith.bitcast %w_down : !row_bits to !row_scale
      %w_factors = tile.broadcast %w_factor : !row_scale to !block
      %w_scaled = arith.mulf %w, %w_factors : !block
      %w_high, %w_low = tile.split f16x3 %w_scaled : !block

      %v = tile.part %slot[1] : !pair
      %v_high = tile.slice %v[0, 0] : !pair to !term
      %v_low = tile.slice %v[64, 0] : !pair to !term
      %part = tile.product [%w_high, %w_low], [%v_high, %v_low]
          : (!operand, !operand, !term, !term) -> !block
      tile.release %slot
      %w_scale = tile.broadcast %w_undo : !row_scale to !block
      %next = math.fma %part, %w_scale, %sum : !block
      scf.yield %next : !block
    }
    tile.store %total, @out #queries[%head, %first] : !block
  }
}
