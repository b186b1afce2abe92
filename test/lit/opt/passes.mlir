// RUN: kix-opt %s | kix-opt | FileCheck %s
// RUN: sh -c 'kix-opt %s --no-such-pass; test $? -eq 2'
// RUN: sh -c 'echo "tile.nothing" | kix-opt; test $? -eq 2'
// RUN: sh -c 'kix-opt %t.missing; test $? -eq 2'

// A failure leaves an earlier output as it was.
// RUN: kix-opt %s -o %t.kept
// RUN: echo "tile.nothing" | not kix-opt -o %t.kept
// RUN: FileCheck %s < %t.kept

// CHECK: tile.buffer input @x : tensor<3x5xf32>
tile.buffer input @x : tensor<3x5xf32>
