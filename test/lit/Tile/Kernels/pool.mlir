// Batch norm, ReLU and a 2x2 average pool that read their input once. Each CTA holds one image's
// share of a channel in registers while the CTAs swap their moments and the next channel streams in.

// RUN: kix-opt %s --emit=case -o %t
// RUN: check-case %S/Inputs/pool.mlir %t | FileCheck %s
// CHECK: no spills
// CHECK: passed

// A piece is indexed by pooled row, row in the window, pooled column and column in the window.
#piece = #tile.layout<register = [[0, 0, 0, 1], [0, 0, 1, 0], [0, 1, 0, 0]],
    lane = [[0, 0, 2, 0], [0, 0, 4, 0], [0, 0, 8, 0], [0, 0, 16, 0], [0, 0, 32, 0]],
    warp = [[1, 0, 0, 0], [2, 0, 0, 0], [4, 0, 0, 0]]>
#pooled = #tile.layout<register = [[0, 0, 1, 0]],
    lane = [[0, 0, 2, 0], [0, 0, 4, 0], [0, 0, 8, 0], [0, 0, 16, 0], [0, 0, 32, 0]],
    warp = [[1, 0, 0, 0], [2, 0, 0, 0], [4, 0, 0, 0]]>
#all = #tile.layout<register = [],
    lane = [[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]],
    warp = [[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]>
#peers = #tile.layout<register = [],
    lane = [[1, 0, 0, 0], [2, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]],
    warp = [[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]>
#words = #tile.layout<register = [], lane = [[1], [2], [0], [0], [0]], warp = []>
!piece = tensor<32x2x128x2xf32, #piece>
!pooled = tensor<32x1x128x1xf32, #pooled>
!one = tensor<1x1x1x1xf32, #all>
!peers = tensor<4x1x1x1xf32, #peers>
!staged = !tile.shared<64 x 256 x f32, swizzle 0>
#windows = affine_map<(y, dy, x, dx) -> (y * 2 + dy, x * 2 + dx)>
#channel = affine_map<(y, dy, x, dx)[c] -> (c)>

tile.buffer input @input_1 : tensor<4x3x128x256xf32>
tile.buffer parameter @weight : tensor<3xf32>
tile.buffer parameter @bias : tensor<3xf32>
tile.buffer output @out : tensor<4x3x64x128xf32>
tile.buffer scratch @mailbox : tensor<6x4x1x1x1xf32>

tile.kernel @reset jobs 6 warps 1 {
  %round = tile.job
  %ones = arith.constant dense<-1> : tensor<4xi32, #words>
  %empty = arith.bitcast %ones : tensor<4xi32, #words> to tensor<4xf32, #words>
  tile.store %empty, @mailbox affine_map<(i)[round] -> (round, i, 0, 0, 0)>[%round]
      : tensor<4xf32, #words>
}

tile.kernel @pool jobs 4 warps 12 {
  %ring = tile.ring depth 3 in_flight 1 of [!staged]
  %image = tile.job
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %channels = arith.constant 3 : index
  %pieces = arith.constant 6 : index

  tile.role warps 1 registers 24 {
    scf.for %piece = %c0 to %pieces step %c1 {
      %slot = tile.acquire %ring
      %x = tile.part %slot[0] : !staged
      tile.copy @input_1 view [1536, 256] strides [256, 1] offset 0 box [64, 256]
          at affine_map<()[image, piece] -> (image * 384 + piece * 64, 0)>[%image, %piece]
          to %x : !staged
      tile.publish %slot
    }
  }

  tile.role warps 8 registers 240 {
    %per_element = arith.constant dense<3.0517578125e-05> : !one
    %per_image = arith.constant dense<0.25> : !one
    %epsilon = arith.constant dense<1.0e-05> : !one
    %quarter = arith.constant dense<0.25> : !pooled
    %zero = arith.constant dense<0.0> : !piece
    scf.for %c = %c0 to %channels step %c1 {
      %top_slot = tile.take %ring
      %top_staged = tile.part %top_slot[0] : !staged
      %top = tile.read %top_staged at #windows[] : !staged to !piece
      tile.release %top_slot
      %bottom_slot = tile.take %ring
      %bottom_staged = tile.part %bottom_slot[0] : !staged
      %bottom = tile.read %bottom_staged at #windows[] : !staged to !piece
      tile.release %bottom_slot

      // This image's mean, and its variance about that mean.
      %top_sum = tile.reduce sum %top along [0, 1, 2, 3] : !piece
      %bottom_sum = tile.reduce sum %bottom along [0, 1, 2, 3] : !piece
      %sum = arith.addf %top_sum, %bottom_sum : !one
      %own_mean = arith.mulf %sum, %per_element : !one
      %pivot = tile.broadcast %own_mean : !one to !piece
      %top_centred = arith.subf %top, %pivot : !piece
      %bottom_centred = arith.subf %bottom, %pivot : !piece
      %top_squares = arith.mulf %top_centred, %top_centred : !piece
      %bottom_squares = arith.mulf %bottom_centred, %bottom_centred : !piece
      %squares = arith.addf %top_squares, %bottom_squares : !piece
      %square_sum = tile.reduce sum %squares along [0, 1, 2, 3] : !piece
      %own_variance = arith.mulf %square_sum, %per_element : !one

      // Every CTA merges all images' moments in the same order.
      %mean_round = tile.apply affine_map<()[c] -> (c * 2)>[%c]
      %variance_round = tile.apply affine_map<()[c] -> (c * 2 + 1)>[%c]
      %means = tile.exchange %own_mean along 0 via @mailbox[%mean_round] : !one to !peers
      %variances = tile.exchange %own_variance along 0 via @mailbox[%variance_round] : !one to !peers
      %mean_sum = tile.reduce sum %means along [0] : !peers
      %mean = arith.mulf %mean_sum, %per_image : !one
      %centre = tile.broadcast %mean : !one to !peers
      %offsets = arith.subf %means, %centre : !peers
      %spreads = math.fma %offsets, %offsets, %variances : !peers
      %spread_sum = tile.reduce sum %spreads along [0] : !peers
      %variance = math.fma %spread_sum, %per_image, %epsilon : !one

      %weight = tile.load @weight #channel[%c] : !one
      %bias = tile.load @bias #channel[%c] : !one
      %inverse = math.rsqrt %variance : !one
      %gain = arith.mulf %inverse, %weight : !one
      %own_offset = arith.subf %own_mean, %mean : !one
      %shift = math.fma %own_offset, %gain, %bias : !one
      %gains = tile.broadcast %gain : !one to !piece
      %shifts = tile.broadcast %shift : !one to !piece

      %top_normal = math.fma %top_centred, %gains, %shifts : !piece
      %top_active = arith.maximumf %top_normal, %zero : !piece
      %top_windows = tile.reduce sum %top_active along [1, 3] : !piece
      %top_pooled = arith.mulf %top_windows, %quarter : !pooled
      tile.store %top_pooled, @out affine_map<(y, dy, x, dx)[image, c] -> (image, c, y, x)>
          [%image, %c] : !pooled
      %bottom_normal = math.fma %bottom_centred, %gains, %shifts : !piece
      %bottom_active = arith.maximumf %bottom_normal, %zero : !piece
      %bottom_windows = tile.reduce sum %bottom_active along [1, 3] : !piece
      %bottom_pooled = arith.mulf %bottom_windows, %quarter : !pooled
      tile.store %bottom_pooled, @out affine_map<(y, dy, x, dx)[image, c] -> (image, c, y + 32, x)>
          [%image, %c] : !pooled
    }
  }
}
