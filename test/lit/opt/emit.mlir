// RUN: kix-opt %s --emit=tile --set rows=3 --set columns=5 | FileCheck %s --check-prefix=TILE
// RUN: kix-opt %s --emit=llvm | FileCheck %s --check-prefix=LLVM
// RUN: kix-opt %s --emit=ptx -o %t.ptx && FileCheck %s --check-prefix=PTX < %t.ptx
// RUN: kix-opt %s --emit=cubin -o %t.cubin && head -c 4 %t.cubin | grep -q ELF

// TILE: tile.buffer input @input_1 : tensor<3x5xf32>
// TILE: tile.buffer output @out : tensor<3x5xf32>
// TILE: tile.kernel @k0_elementwise_map
// LLVM: define {{.*}} @k0_elementwise_map
// PTX: .target sm_90a
// PTX: ld.global.v4
// PTX: st.global.v4

// The tile IR that a problem gives compiles to the same code.
// RUN: kix-opt %s --emit=tile | kix-opt --emit=ptx | diff - %t.ptx

// A case holds the schedule that was used, which gives the same case again.
// RUN: rm -rf %t.case %t.again
// RUN: echo '{"regions": {"0.elementwise.map": {"warps": 2}}}' > %t.json
// RUN: kix-opt %s --emit=case -o %t.case --schedule %t.json --target h100-pcie --precision fp32
// RUN: FileCheck %s --check-prefix=SCHEDULE < %t.case/schedule.json
// RUN: kix-opt %s --emit=case -o %t.again --schedule %t.case/schedule.json --target h100-pcie
// RUN: diff -r %t.case %t.again
// SCHEDULE: "family": "loop"
// SCHEDULE: "warps": 2

// DEFINE: %{refuses} = sh -c 'kix-opt "$@" 2>&1; echo "status $?"' -
// RUN: echo '{"regions": {"0.elementwise.map": {"warps": 3}}}' > %t.bad.json
// RUN: %{refuses} %s --emit=ptx --schedule %t.bad.json > %t.errors
// RUN: %{refuses} %s --emit=ptx --set depth=2 >> %t.errors
// RUN: %{refuses} %s --emit=ptx --set rows=many >> %t.errors
// RUN: %{refuses} %s --emit=ptx --precision half >> %t.errors
// RUN: %{refuses} %s --emit=case >> %t.errors
// RUN: %{refuses} %s --emit=ptx --kix-fuse >> %t.errors
// RUN: %{refuses} %s --set rows=2 >> %t.errors
// RUN: env KIX_PTXAS=%t.absent %{refuses} %s --emit=ptx >> %t.errors
// RUN: FileCheck %s --check-prefix=ERRORS < %t.errors
//      ERRORS: bad.json: region '0.elementwise.map': knob 'warps' is 3
// ERRORS-NEXT: status 2
// ERRORS-NEXT: emit.mlir:{{.*}}depth
// ERRORS-NEXT: status 2
// ERRORS-NEXT: --set expects AXIS=INTEGER, got 'rows=many'
// ERRORS-NEXT: status 2
// ERRORS-NEXT: half
// ERRORS-NEXT: status 2
// ERRORS-NEXT: --emit=case needs -o FOLDER
// ERRORS-NEXT: status 2
// ERRORS-NEXT: a pass cannot go with --emit
// ERRORS-NEXT: status 2
// ERRORS-NEXT: --set needs --emit
// ERRORS-NEXT: status 2
// ERRORS-NEXT: {{ptxas|PTXAS}}
// ERRORS-NEXT: status 2

kix.problem @doubled version 1 axes(rows = 4096, columns = 1024) {
  %x = kix.input f32[rows, columns]
  %y = kix.elementwise mul(%x, 2)
  kix.output %y
}
