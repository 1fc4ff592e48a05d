(* The workloads in OCaml, with a main loop that answers as driver.c does, on one thread. *)

exception Failed of int

let[@inline always] checked x = if x < 0 then raise_notrace (Failed x) else x + 1
let[@inline never] leaf x = checked x
let[@inline never] guarded x = try leaf x + 1 with Failed payload -> payload

let[@inline never] early x =
  if x land 1023 <> 0 then x else try leaf x + 1 with Failed payload -> payload

let rec descend x depth = if depth = 1 then checked x else 1 - descend x (depth - 1)

let rec rethrower x depth =
  try if depth = 1 then leaf x else 1 - rethrower x (depth - 1)
  with Failed payload -> raise_notrace (Failed (payload + 1))

let[@inline never] catcher x depth = try descend x depth + 1 with Failed payload -> payload
let[@inline never] last_catcher x depth = try rethrower x depth + 1 with Failed payload -> payload

let rec finally x depth counters =
  match if depth = 1 then leaf x else 1 - finally x (depth - 1) counters with
  | result -> counters.(depth - 1) <- counters.(depth - 1) + 1; result
  | exception any -> counters.(depth - 1) <- counters.(depth - 1) + 1; raise_notrace any

let[@inline never] finally_catcher x depth counters =
  try finally x depth counters + 1 with Failed payload -> payload

let[@inline never] relay1 x depth = 1 - catcher x depth
let[@inline never] relay2 x depth = 1 - relay1 x depth
let[@inline never] relay3 x depth = 1 - relay2 x depth
let[@inline never] relay4 x depth = 1 - relay3 x depth

let[@inline never] roots numbers =
  for i = 0 to 99 do
    if numbers.(i) < 0. then raise_notrace (Failed 0);
    numbers.(i) <- sqrt numbers.(i)
  done;
  1

let[@inline never] passes numbers =
  let finished = ref 0 in
  for _ = 1 to 10 do
    finished := !finished + (try roots numbers with Failed payload -> payload)
  done;
  !finished

let rec fib n limit =
  if limit = 0 then raise_notrace (Failed 0)
  else if n <= 2 then 1
  else
    let left = fib (n - 2) (limit - 1) in
    left + fib (n - 1) (limit - 1)

let[@inline never] fib_or_zero n limit = try fib n limit with Failed payload -> payload
let fails i failures = i * 617 mod 1000 < failures

let run_loop count flip =
  let a = ref 1 and b = ref 2 and c = ref 3 and d = ref 4 in
  for i = 0 to count - 1 do
    match leaf (i lxor flip) with
    | result -> d := !d lxor !c; c := !c + !b; b := !b lxor !a; a := !a + result
    | exception Failed payload -> d := !d + !c; c := !c lxor !b; b := !b + !a; a := !a lxor payload
  done;
  !a lxor !b lxor !c lxor !d

(* The loops are written out, because a shared one would call through a closure. *)
let run name count failures depth =
  let flip = failures / -1000 and last = count - 1 and sum = ref 0 in
  (match name with
  | "run_enter" -> for i = 0 to last do sum := !sum + guarded (i lxor flip) done
  | "run_early_exit" -> for i = 0 to last do sum := !sum + early (i lxor flip) done
  | "run_loop" -> sum := run_loop count flip
  | "run_descend" -> for i = 0 to last do sum := !sum + catcher (i lxor flip) depth done
  | "run_cleanup" -> for i = 0 to last do sum := !sum + last_catcher (i lxor flip) depth done
  | "run_relay" -> for i = 0 to last do sum := !sum + relay4 (i lxor flip) depth done
  | "run_finally" ->
      let counters = Array.make depth 0 in
      for i = 0 to last do sum := !sum + finally_catcher (i lxor flip) depth counters done;
      for i = 0 to depth - 1 do sum := !sum + counters.(i) * (depth - i) * 1_000_003 done
  | "run_sqrt" ->
      let numbers = Array.make 100 4. in
      for i = 0 to last do
        numbers.(10) <- (if fails i failures then -1. else 1.);
        sum := !sum + passes numbers
      done;
      sum := !sum + int_of_float numbers.(99)
  | "run_fib" ->
      for i = 0 to last do sum := !sum + fib_or_zero 15 (if fails i failures then 13 else 16) done
  | _ -> invalid_arg name);
  !sum

let answer name count failures depth =
  let start = Unix.gettimeofday () in
  let checksum = run name count failures depth in
  Printf.printf "%.0f %d\n%!" ((Unix.gettimeofday () -. start) *. 1e9) checksum

let () =
  try while true do Scanf.sscanf (read_line ()) "%s %d %d %d 1" answer done with End_of_file -> ()
