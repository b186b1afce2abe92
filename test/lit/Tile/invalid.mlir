// RUN: kix-opt %s --split-input-file --verify-diagnostics --tile-derive-sync

!m = !tile.shared<64 x 64 x f16, swizzle 128>
tile.buffer input @x : tensor<64x64xf16>
tile.kernel @never_released jobs 1 warps 5 {
  %ring = tile.ring depth 2 of [!m]
  tile.role warps 4 {
    // expected-error @+1 {{expects one release of its slot, got 0}}
    %slot = tile.take %ring
  }
  tile.role warps 1 {
    %slot = tile.acquire %ring
    %m = tile.part %slot[0] : !m
    tile.copy @x view [64, 64] strides [64, 1] offset 0 box [64, 64] at affine_map<() -> (0, 0)>[] to %m : !m
    tile.publish %slot
  }
}

// -----

!m = !tile.shared<64 x 64 x f16, swizzle 128>
tile.buffer input @x : tensor<64x64xf16>
tile.kernel @released_twice jobs 1 warps 5 {
  %ring = tile.ring depth 2 of [!m]
  tile.role warps 4 {
    // expected-error @+1 {{expects one release of its slot, got 2}}
    %slot = tile.take %ring
    tile.release %slot
    tile.release %slot
  }
  tile.role warps 1 {
    %slot = tile.acquire %ring
    %m = tile.part %slot[0] : !m
    tile.copy @x view [64, 64] strides [64, 1] offset 0 box [64, 64] at affine_map<() -> (0, 0)>[] to %m : !m
    tile.publish %slot
  }
}

// -----

!m = !tile.shared<64 x 64 x f16, swizzle 128>
!future = !tile.future<tensor<64x64xf32, #tile.layout<register = [[0, 1], [8, 0]], lane = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warp = [[16, 0], [32, 0]]>>>
tile.buffer input @x : tensor<64x64xf16>
tile.kernel @released_under_a_product jobs 1 warps 5 {
  %ring = tile.ring depth 2 of [!m]
  tile.role warps 4 {
    %slot = tile.take %ring
    %m = tile.part %slot[0] : !m
    %sums = tile.dot %m, %m : (!m, !m) -> !future
    // expected-error @+1 {{frees a slot that a dot may still be reading}}
    tile.release %slot
    %done = tile.await %sums : !future
  }
  tile.role warps 1 {
    %slot = tile.acquire %ring
    %m = tile.part %slot[0] : !m
    tile.copy @x view [64, 64] strides [64, 1] offset 0 box [64, 64] at affine_map<() -> (0, 0)>[] to %m : !m
    tile.publish %slot
  }
}

// -----

!m = !tile.shared<64 x 64 x f16, swizzle 128>
tile.buffer input @x : tensor<64x64xf16>
tile.kernel @slice_leaves_its_source jobs 1 warps 5 {
  %ring = tile.ring depth 2 of [!m]
  tile.role warps 4 {
    %slot = tile.take %ring
    %m = tile.part %slot[0] : !m
    // expected-error @+1 {{leaves its source}}
    %part = tile.slice %m[8, 0] : !m to !m
    tile.release %slot
  }
  tile.role warps 1 {
    %slot = tile.acquire %ring
    %m = tile.part %slot[0] : !m
    tile.copy @x view [64, 64] strides [64, 1] offset 0 box [64, 64] at affine_map<() -> (0, 0)>[] to %m : !m
    tile.publish %slot
  }
}

// -----

!m = !tile.shared<64 x 64 x f16, swizzle 128>
tile.buffer input @x : tensor<64x64xf16>
tile.kernel @transposed_for_no_product jobs 1 warps 5 {
  %ring = tile.ring depth 2 of [!m]
  tile.role warps 4 {
    %slot = tile.take %ring
    %m = tile.part %slot[0] : !m
    // expected-error @+1 {{can be used only by products}}
    %turned = tile.transpose %m : !m
    %part = tile.slice %turned[0, 0] : !m to !m
    tile.release %slot
  }
  tile.role warps 1 {
    %slot = tile.acquire %ring
    %m = tile.part %slot[0] : !m
    tile.copy @x view [64, 64] strides [64, 1] offset 0 box [64, 64] at affine_map<() -> (0, 0)>[] to %m : !m
    tile.publish %slot
  }
}

// -----

!m = !tile.shared<64 x 64 x f16, swizzle 128>
tile.buffer input @x : tensor<64x64xf16>
tile.kernel @multicast_without_a_cluster jobs 1 warps 5 {
  %ring = tile.ring depth 2 of [!m]
  tile.role warps 4 {
    %slot = tile.take %ring
    tile.release %slot
  }
  tile.role warps 1 {
    %slot = tile.acquire %ring
    %m = tile.part %slot[0] : !m
    // expected-error @+1 {{can multicast only a TMA box}}
    tile.copy @x view [64, 64] strides [64, 1] offset 0 box [64, 64] at affine_map<() -> (0, 0)>[] to %m {multicast} : !m
    tile.publish %slot
  }
}

// -----

!m = !tile.shared<64 x 64 x f16, swizzle 128>
tile.buffer input @x : tensor<64x64xf16>
tile.kernel @rounds_halves jobs 1 warps 5 {
  %ring = tile.ring depth 2 of [!m]
  tile.role warps 4 {
    %slot = tile.take %ring
    tile.release %slot
  }
  tile.role warps 1 {
    %slot = tile.acquire %ring
    %m = tile.part %slot[0] : !m
    // expected-error @+1 {{can round only f32}}
    tile.copy @x view [64, 64] strides [64, 1] offset 0 box [64, 64] at affine_map<() -> (0, 0)>[] to %m {round} : !m
    tile.publish %slot
  }
}

// -----

// expected-error @+1 {{has 4 warps, but its roles take 5}}
tile.kernel @too_few_warps jobs 1 warps 4 {
  tile.role warps 4 {}
  tile.role warps 1 {}
}

// -----

// expected-error @+1 {{expects jobs and CTAs in whole clusters of 2}}
tile.kernel @half_a_cluster jobs 3 warps 1 cluster 2 {}

// -----

tile.kernel @layout_of_other_warps jobs 1 warps 8 {
  // expected-error @+1 {{runs on 8 warps, but its layout has 4}}
  %zero = arith.constant dense<0.0> : tensor<64x8xf32, #tile.layout<register = [[0, 1], [8, 0]], lane = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warp = [[16, 0], [32, 0]]>>
}

// -----

tile.kernel @teams_of_two_warps jobs 1 warps 4 {
  // expected-error @+1 {{expects teams of 4 warps, got 2}}
  tile.role warps 2 teams 2 {
    %team = tile.team
  }
}

// -----

!m = !tile.shared<64 x 64 x f16, swizzle 128>
tile.kernel @teams_that_produce jobs 1 warps 12 {
  %ring = tile.ring depth 2 of [!m]
  tile.role warps 4 teams 3 {
    // expected-error @+1 {{cannot be in a role with teams}}
    %slot = tile.acquire %ring
  }
}
