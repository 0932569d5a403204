;; Counts the primes below a limit, by trial division.
(module
  (func $divides (param $divisor i32) (param $number i32) (result i32)
    (i32.eqz (i32.rem_u (local.get $number) (local.get $divisor))))

  (func $is_prime (param $number i32) (result i32) (local $divisor i32)
    (local.set $divisor (i32.const 2))
    (loop $next
      (if (i32.gt_u (i32.mul (local.get $divisor) (local.get $divisor)) (local.get $number))
        (then (return (i32.const 1))))
      (if (call $divides (local.get $divisor) (local.get $number))
        (then (return (i32.const 0))))
      (local.set $divisor (i32.add (local.get $divisor) (i32.const 1)))
      (br $next))
    unreachable)

  (func $main (export "main") (param $limit i32) (result i32) (local $count i32)
    (loop $next
      (if (i32.gt_u (local.get $limit) (i32.const 2))
        (then
          (local.set $limit (i32.sub (local.get $limit) (i32.const 1)))
          (local.set $count (i32.add (local.get $count) (call $is_prime (local.get $limit))))
          (br $next))))
    (local.get $count)))
