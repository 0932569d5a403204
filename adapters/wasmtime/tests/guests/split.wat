;; `split` spends 60% of its time in `heavy`, 30% in `light`, and 10% in the host.
(module $split
  (import "host" "call" (func $host (param i32)))

  (func $heavy (export "heavy") (param $steps i32) (result i64) (local $state i64)
    (local.set $state (i64.extend_i32_u (local.get $steps)))
    (loop $next
      (local.set $state (i64.mul (local.get $state) (local.get $state)))
      (local.set $state (i64.mul (local.get $state) (local.get $state)))
      (br_if $next (local.tee $steps (i32.sub (local.get $steps) (i32.const 1)))))
    (local.get $state))

  (func $light (param $steps i32) (result i64) (local $state i64)
    (local.set $state (i64.extend_i32_u (local.get $steps)))
    (loop $next
      (local.set $state (i64.mul (local.get $state) (local.get $state)))
      (local.set $state (i64.mul (local.get $state) (local.get $state)))
      (br_if $next (local.tee $steps (i32.sub (local.get $steps) (i32.const 1)))))
    (local.get $state))

  (func $split (export "split") (param $steps i32)
    (drop (call $heavy (i32.mul (local.get $steps) (i32.const 6))))
    (drop (call $light (i32.mul (local.get $steps) (i32.const 3))))
    (call $host (local.get $steps)))

  (func $outer (export "outer") (param i32) (call $middle (local.get 0)))
  (func $middle (param i32) (call $host (local.get 0)))
  (func $inner (export "inner") (param i32) (call $host (local.get 0)))

  ;; Nearly all of it is prologues, epilogues and trampolines.
  (func $calls (export "calls") (param $depth i32)
    (if (local.get $depth)
      (then
        (call $calls (i32.sub (local.get $depth) (i32.const 1)))
        (call $calls (i32.sub (local.get $depth) (i32.const 1))))
      (else (call $host (i32.const 0))))))
