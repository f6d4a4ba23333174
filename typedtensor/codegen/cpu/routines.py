"""The few routines that are written straight in LLVM's language."""

# A `Row` is a launch: its kernel and arguments, its items and chunks, and how many rows share those chunks. Its
# `Counters` are the chunks that are claimed, that are done and that helpers took, and the flag of a bad index.
# A `Job` is one run: who still refers to it, how many more helpers may join, and then the runner and its arguments.
# The `Board` has a lock, the job that helpers may join, how many were ever posted, and how many helpers look on.
_PRELUDE = """
%Row = type { ptr, ptr, i64, i64, i64 }
%Counters = type { i64, i64, i64, i64 }
%Job = type { i64, i64, ptr, ptr, i64, ptr, ptr }
%Board = type { i64, ptr, i64, i64 }
declare i32 @sched_yield()
declare void @free(ptr)

define internal void @lock(ptr %board) noinline nounwind {
entry:
  br label %try
try:
  %held = atomicrmw xchg ptr %board, i64 1 acquire
  %is_free = icmp eq i64 %held, 0
  br i1 %is_free, label %return, label %give_way
give_way:
  %ignored = call i32 @sched_yield()
  br label %try
return:
  ret void
}

define internal void @leave(ptr %job) nounwind {
entry:
  %others = atomicrmw sub ptr %job, i64 1 acq_rel
  %is_last = icmp eq i64 %others, 1
  br i1 %is_last, label %free, label %return
free:
  call void @free(ptr %job)
  br label %return
return:
  ret void
}
"""

# Every thread runs this over the same rows, and it gives whether an index was bad. A flag is read only once its row is
# done, so all threads stop together. The caller takes chunks from the front and helpers from the back, so that from op
# to op each finds its share in its own cache. The atomic increment also makes a chunk's streamed stores visible.
RUNNER = f"""{_PRELUDE}
define i64 @SYMBOL(ptr %rows, i64 %steps, ptr %bases, ptr %state, i64 %helps) nounwind {{
entry:
  %is_helper = icmp ne i64 %helps, 0
  br label %next_step
next_step:
  %step = phi i64 [0, %entry], [%later_step, %finished]
  %has_steps = icmp slt i64 %step, %steps
  br i1 %has_steps, label %begin, label %return
begin:
  %row_at = getelementptr %Row, ptr %rows, i64 %step
  %row = load %Row, ptr %row_at
  %chunks = extractvalue %Row %row, 3
  %span = extractvalue %Row %row, 4
  %later_step = add i64 %step, %span
  %claimed = getelementptr %Counters, ptr %state, i64 %step, i32 0
  %done = getelementptr %Counters, ptr %state, i64 %step, i32 1
  %helped = getelementptr %Counters, ptr %state, i64 %step, i32 2
  %flag = getelementptr %Counters, ptr %state, i64 %step, i32 3
  br label %claim
claim:
  %own = phi i64 [0, %begin], [%more_own, %report]
  %ticket = atomicrmw add ptr %claimed, i64 1 acq_rel
  %has_chunk = icmp slt i64 %ticket, %chunks
  br i1 %has_chunk, label %choose, label %wait
choose:
  br i1 %is_helper, label %from_back, label %chosen
from_back:
  %taken = atomicrmw add ptr %helped, i64 1 monotonic
  %left = sub i64 %chunks, %taken
  %last_left = sub i64 %left, 1
  br label %chosen
chosen:
  %chunk = phi i64 [%own, %choose], [%last_left, %from_back]
  %next_chunk = add i64 %chunk, 1
  br label %work
work:
  %member = phi i64 [%step, %chosen], [%next_member, %work]
  %member_at = getelementptr %Row, ptr %rows, i64 %member
  %member_row = load %Row, ptr %member_at
  %kernel = extractvalue %Row %member_row, 0
  %arguments = extractvalue %Row %member_row, 1
  %items = extractvalue %Row %member_row, 2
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
  %more_own = add i64 %own, 1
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
  br i1 %is_bad, label %return, label %next_step
return:
  %failed = phi i64 [0, %next_step], [1, %finished]
  ret i64 %failed
}}
"""

# One run, from Python. It takes a `Plan` and a tuple of NumPy's arrays and scalars, and gives what the runner does, or
# -1 if it cannot start. A slot of the plan is a position in that tuple and any class that must be there, or else -1
# and a fixed word. An array's address and a scalar's value both lie straight after the object's class.
# The job has its own copy of all that a late helper may read, so the caller never waits for one to leave.
ENTRY = f"""{_PRELUDE}
%Plan = type {{ ptr, ptr, ptr, i64, ptr, i64, i64 }}
%Slot = type {{ i64, i64 }}
declare ptr @calloc(i64, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define i64 @SYMBOL(ptr %plan_at, ptr %tuple) nounwind {{
entry:
  %plan = load %Plan, ptr %plan_at
  %runner = extractvalue %Plan %plan, 0
  %board = extractvalue %Plan %plan, 1
  %planned_rows = extractvalue %Plan %plan, 2
  %steps = extractvalue %Plan %plan, 3
  %slots = extractvalue %Plan %plan, 4
  %slot_count = extractvalue %Plan %plan, 5
  %helpers = extractvalue %Plan %plan, 6
  %step_words = mul i64 %steps, 9
  %more_words = add i64 %slot_count, 7
  %words = add i64 %step_words, %more_words
  %job = call ptr @calloc(i64 %words, i64 8)
  %has_job = icmp ne ptr %job, null
  br i1 %has_job, label %fill, label %refuse
fill:
  %bases = getelementptr %Job, ptr %job, i64 1
  %rows = getelementptr i64, ptr %bases, i64 %slot_count
  %state = getelementptr %Row, ptr %rows, i64 %steps
  %row_bytes = mul i64 %steps, 40
  call void @llvm.memcpy.p0.p0.i64(ptr %rows, ptr %planned_rows, i64 %row_bytes, i1 false)
  %job1 = insertvalue %Job {{ i64 1, i64 0, ptr null, ptr null, i64 0, ptr null, ptr null }}, i64 %helpers, 1
  %job2 = insertvalue %Job %job1, ptr %runner, 2
  %job3 = insertvalue %Job %job2, ptr %rows, 3
  %job4 = insertvalue %Job %job3, i64 %steps, 4
  %job5 = insertvalue %Job %job4, ptr %bases, 5
  %job6 = insertvalue %Job %job5, ptr %state, 6
  store %Job %job6, ptr %job
  %members = getelementptr i8, ptr %tuple, i64 {tuple.__basicsize__}
  br label %next_slot
next_slot:
  %at = phi i64 [0, %fill], [%next_at, %place]
  %slot_at = getelementptr %Slot, ptr %slots, i64 %at
  %position = load i64, ptr %slot_at
  %fixed_at = getelementptr %Slot, ptr %slot_at, i64 0, i32 1
  %is_given = icmp sge i64 %position, 0
  br i1 %is_given, label %given, label %place
given:
  %member_at = getelementptr ptr, ptr %members, i64 %position
  %member = load ptr, ptr %member_at
  %field_at = getelementptr i8, ptr %member, i64 {object.__basicsize__}
  %class_at = getelementptr i64, ptr %field_at, i64 -1
  %class = load i64, ptr %class_at
  %wanted = load i64, ptr %fixed_at
  %is_wanted = icmp eq i64 %class, %wanted
  %is_any = icmp eq i64 %wanted, 0
  %fits = or i1 %is_wanted, %is_any
  br i1 %fits, label %place, label %refuse
place:
  %word_at = phi ptr [%fixed_at, %next_slot], [%field_at, %given]
  %word = load i64, ptr %word_at
  %base_at = getelementptr i64, ptr %bases, i64 %at
  store i64 %word, ptr %base_at
  %next_at = add i64 %at, 1
  %has_slots = icmp slt i64 %next_at, %slot_count
  br i1 %has_slots, label %next_slot, label %ready
ready:
  %posted_at = getelementptr %Board, ptr %board, i64 0, i32 1
  %serial_at = getelementptr %Board, ptr %board, i64 0, i32 2
  %is_shared = icmp ne i64 %helpers, 0
  br i1 %is_shared, label %post, label %run
post:
  call void @lock(ptr %board)
  store ptr %job, ptr %posted_at
  %serial = atomicrmw add ptr %serial_at, i64 1 monotonic
  store atomic i64 0, ptr %board release, align 8
  br label %run
run:
  %failed = call i64 %runner(ptr %rows, i64 %steps, ptr %bases, ptr %state, i64 0)
  br i1 %is_shared, label %withdraw, label %return
withdraw:
  call void @lock(ptr %board)
  %posted = load ptr, ptr %posted_at
  %is_own = icmp eq ptr %posted, %job
  %remains = select i1 %is_own, ptr null, ptr %posted
  store ptr %remains, ptr %posted_at
  store atomic i64 0, ptr %board release, align 8
  br label %return
return:
  call void @leave(ptr %job)
  ret i64 %failed
refuse:
  call void @free(ptr %job)
  ret i64 -1
}}
"""

# A helper runs this. It joins each job that is posted, and goes home once none has come for `patience` nanoseconds.
LOOKOUT = f"""{_PRELUDE}
%Time = type {{ i64, i64 }}
declare i32 @clock_gettime(i32, ptr)

define internal i64 @now() nounwind {{
  %time_at = alloca %Time
  %ignored = call i32 @clock_gettime(i32 0, ptr %time_at)
  %time = load %Time, ptr %time_at
  %seconds = extractvalue %Time %time, 0
  %part = extractvalue %Time %time, 1
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %part
  ret i64 %total
}}

define void @SYMBOL(ptr %board, i64 %patience) nounwind {{
entry:
  %posted_at = getelementptr %Board, ptr %board, i64 0, i32 1
  %serial_at = getelementptr %Board, ptr %board, i64 0, i32 2
  %lookers_at = getelementptr %Board, ptr %board, i64 0, i32 3
  %before = atomicrmw add ptr %lookers_at, i64 1 monotonic
  br label %take
take:
  call void @lock(ptr %board)
  %seen = load atomic i64, ptr %serial_at monotonic, align 8
  %job = load ptr, ptr %posted_at
  %has_job = icmp ne ptr %job, null
  br i1 %has_job, label %ask, label %pass
ask:
  %seats_at = getelementptr %Job, ptr %job, i64 0, i32 1
  %seats = atomicrmw sub ptr %seats_at, i64 1 monotonic
  %has_seat = icmp sgt i64 %seats, 0
  br i1 %has_seat, label %join, label %pass
join:
  %referred = atomicrmw add ptr %job, i64 1 monotonic
  store atomic i64 0, ptr %board release, align 8
  %runner_at = getelementptr %Job, ptr %job, i64 0, i32 2
  %call = load {{ ptr, ptr, i64, ptr, ptr }}, ptr %runner_at
  %runner = extractvalue {{ ptr, ptr, i64, ptr, ptr }} %call, 0
  %rows = extractvalue {{ ptr, ptr, i64, ptr, ptr }} %call, 1
  %steps = extractvalue {{ ptr, ptr, i64, ptr, ptr }} %call, 2
  %bases = extractvalue {{ ptr, ptr, i64, ptr, ptr }} %call, 3
  %state = extractvalue {{ ptr, ptr, i64, ptr, ptr }} %call, 4
  %failed = call i64 %runner(ptr %rows, i64 %steps, ptr %bases, ptr %state, i64 1)
  call void @leave(ptr %job)
  br label %rest
pass:
  store atomic i64 0, ptr %board release, align 8
  br label %rest
rest:
  %since = call i64 @now()
  br label %look
look:
  %serial = load atomic i64, ptr %serial_at monotonic, align 8
  %is_new = icmp ne i64 %serial, %seen
  br i1 %is_new, label %take, label %idle
idle:
  %ignored = call i32 @sched_yield()
  %time = call i64 @now()
  %waited = sub i64 %time, %since
  %stays = icmp ult i64 %waited, %patience
  br i1 %stays, label %look, label %return
return:
  %after = atomicrmw sub ptr %lookers_at, i64 1 monotonic
  ret void
}}
"""

# Every thread runs this to take a program through `count` turns of a loop, each with counters of its own. `slots` has
# three words for each address that the program reads: where it starts, how far it moves at each turn, and how far it
# is displaced at odd turns.
REPEATER = """
%Slot = type { i64, i64, i64 }

define i64 @SYMBOL(ptr %runner, ptr %rows, i64 %steps, ptr %slots, i64 %slot_count, i64 %first, i64 %count,
                   ptr %states, i64 %helps) nounwind {
entry:
  %bases = alloca i64, i64 %slot_count
  %state_size = mul i64 %steps, 4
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
  %failed = call i64 %runner(ptr %rows, i64 %steps, ptr %bases, ptr %state, i64 %helps)
  %more_done = add i64 %done, 1
  %is_good = icmp eq i64 %failed, 0
  %has_turns = icmp slt i64 %more_done, %count
  %goes_on = and i1 %is_good, %has_turns
  br i1 %goes_on, label %next_turn, label %return
return:
  ret i64 %failed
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
