"""The few routines that are written straight in LLVM's language."""

# Every thread runs this over the same program, whose steps are rows of five words: kernel, its arguments' offset,
# items, chunks, and how many steps share those chunks. `state` has three counters a step: chunks claimed, chunks
# done, and the flag of a bad index. A step's flag is read only once it is done, so all threads stop together.
# The atomic increment also makes a chunk's streamed stores visible.
RUNNER = """
%Row = type { ptr, i64, i64, i64, i64 }
%Counters = type { i64, i64, i64 }
declare i32 @sched_yield()

define void @SYMBOL(ptr %program, i64 %first_step, i64 %last_step, ptr %bases, ptr %state, ptr %failed) nounwind {
entry:
  br label %next_step
next_step:
  %step = phi i64 [%first_step, %entry], [%later_step, %finished]
  %has_steps = icmp slt i64 %step, %last_step
  br i1 %has_steps, label %begin, label %return
begin:
  %row_at = getelementptr %Row, ptr %program, i64 %step
  %row = load %Row, ptr %row_at
  %chunks = extractvalue %Row %row, 3
  %span = extractvalue %Row %row, 4
  %later_step = add i64 %step, %span
  %claimed = getelementptr %Counters, ptr %state, i64 %step, i32 0
  %done = getelementptr %Counters, ptr %state, i64 %step, i32 1
  %flag = getelementptr %Counters, ptr %state, i64 %step, i32 2
  br label %claim
claim:
  %chunk = atomicrmw add ptr %claimed, i64 1 acq_rel
  %next_chunk = add i64 %chunk, 1
  %has_chunk = icmp slt i64 %chunk, %chunks
  br i1 %has_chunk, label %work, label %wait
work:
  %member = phi i64 [%step, %claim], [%next_member, %work]
  %member_at = getelementptr %Row, ptr %program, i64 %member
  %member_row = load %Row, ptr %member_at
  %kernel = extractvalue %Row %member_row, 0
  %offset = extractvalue %Row %member_row, 1
  %items = extractvalue %Row %member_row, 2
  %arguments = getelementptr i64, ptr %program, i64 %offset
  %low = mul i64 %items, %chunk
  %high = mul i64 %items, %next_chunk
  %first = udiv i64 %low, %chunks
  %last = udiv i64 %high, %chunks
  call void %kernel(ptr %arguments, ptr %bases, ptr %flag, i64 %first, i64 %last, i64 %chunk)
  %next_member = add i64 %member, 1
  %has_members = icmp slt i64 %next_member, %later_step
  br i1 %has_members, label %work, label %report
report:
  %done_before = atomicrmw add ptr %done, i64 1 acq_rel
  br label %claim
wait:
  %spins = phi i64 [0, %claim], [%more_spins, %spin], [%more_spins, %give_way]
  %done_now = load atomic i64, ptr %done acquire, align 8
  %is_busy = icmp slt i64 %done_now, %chunks
  br i1 %is_busy, label %spin, label %finished
spin:
  %more_spins = add i64 %spins, 1
  %is_long = icmp sgt i64 %more_spins, 4096
  br i1 %is_long, label %give_way, label %wait
give_way:
  %ignored = call i32 @sched_yield()
  br label %wait
finished:
  %flagged = load atomic i64, ptr %flag acquire, align 8
  %is_bad = icmp ne i64 %flagged, 0
  br i1 %is_bad, label %fail, label %next_step
fail:
  store i64 1, ptr %failed
  br label %return
return:
  ret void
}
"""

# Every thread runs this to take a program through `count` turns of a loop, each with counters of its own. `slots` has
# three words for each address that the program reads: where it starts, how far it moves at each turn, and how far it
# is displaced at odd turns.
REPEATER = """
%Slot = type { i64, i64, i64 }

define void @SYMBOL(ptr %runner, ptr %program, i64 %steps, ptr %slots, i64 %slot_count, i64 %first, i64 %count,
                    ptr %states, ptr %failed) nounwind {
entry:
  %bases = alloca i64, i64 %slot_count
  %state_size = mul i64 %steps, 3
  br label %next_turn
next_turn:
  %done = phi i64 [0, %entry], [%more_done, %run]
  %turn = add i64 %first, %done
  %is_odd = and i64 %turn, 1
  br label %place
place:
  %at = phi i64 [0, %next_turn], [%next_at, %place]
  %slot_at = getelementptr %Slot, ptr %slots, i64 %at
  %slot = load %Slot, ptr %slot_at
  %start = extractvalue %Slot %slot, 0
  %stride = extractvalue %Slot %slot, 1
  %swing = extractvalue %Slot %slot, 2
  %moved = mul i64 %stride, %turn
  %swung = mul i64 %swing, %is_odd
  %shift = add i64 %moved, %swung
  %address = add i64 %start, %shift
  %base_at = getelementptr i64, ptr %bases, i64 %at
  store i64 %address, ptr %base_at
  %next_at = add i64 %at, 1
  %has_slots = icmp slt i64 %next_at, %slot_count
  br i1 %has_slots, label %place, label %run
run:
  %state_at = mul i64 %done, %state_size
  %state = getelementptr i64, ptr %states, i64 %state_at
  call void %runner(ptr %program, i64 0, i64 %steps, ptr %bases, ptr %state, ptr %failed)
  %more_done = add i64 %done, 1
  %flagged = load atomic i64, ptr %failed acquire, align 8
  %is_good = icmp eq i64 %flagged, 0
  %has_turns = icmp slt i64 %more_done, %count
  %goes_on = and i1 %is_good, %has_turns
  br i1 %goes_on, label %next_turn, label %return
return:
  ret void
}
"""

# On a processor with no instructions for 16-bit floats, LLVM calls these two, and a process need not have them.
HALF_CONVERSIONS = """
define float @__extendhfsf2(half %x) nounwind {
  %short = bitcast half %x to i16
  %bits = sext i16 %short to i32
  %sign = and i32 %bits, u0x80000000
  %size = and i32 %bits, u0x7FFF
  %moved = shl i32 %size, 13
  %tiny = bitcast i32 %moved to float
  %scaled = fmul float %tiny, 0x46F0000000000000  ; 2^112 corrects the exponent's bias, for subnormals too.
  %finite = bitcast float %scaled to i32
  %special = or i32 %moved, u0x7F800000
  %is_finite = icmp ult i32 %size, u0x7C00
  %unsigned = select i1 %is_finite, i32 %finite, i32 %special
  %signed = or i32 %unsigned, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}

define half @__truncsfhf2(float %x) nounwind {
  %bits = bitcast float %x to i32
  %size = and i32 %bits, u0x7FFFFFFF
  %top = lshr i32 %bits, 16
  %sign = and i32 %top, u0x8000
  %kept = lshr i32 %size, 13
  %is_odd = and i32 %kept, 1
  %rebiased = sub i32 %size, u0x37FFF001  ; The change of bias, less just under half a unit.
  %to_even = add i32 %rebiased, %is_odd
  %normal = lshr i32 %to_even, 13
  %magnitude = bitcast i32 %size to float
  %aligned = fadd float %magnitude, 0.5  ; The last bit of this sum is worth the least subnormal.
  %aligned_bits = bitcast float %aligned to i32
  %subnormal = and i32 %aligned_bits, u0xFFFF
  %is_subnormal = icmp ult i32 %size, u0x38800000
  %finite = select i1 %is_subnormal, i32 %subnormal, i32 %normal
  %is_nan = icmp ugt i32 %size, u0x7F800000
  %special = select i1 %is_nan, i32 u0x7E00, i32 u0x7C00
  %is_finite = icmp ult i32 %size, u0x47800000
  %unsigned = select i1 %is_finite, i32 %finite, i32 %special
  %signed = or i32 %unsigned, %sign
  %short = trunc i32 %signed to i16
  %result = bitcast i16 %short to half
  ret half %result
}

define void @SYMBOL() nounwind {
  ret void
}
"""
