// The shapes of the answers, for the type checker. docs/api.md explains the fields.

/**
 * @typedef {{ start: string, end: string }} Span
 * @typedef {{ event: string, value_unit: string, start: string | null, end: string | null,
 *   gaps: Span[], samples: number, lost_samples: number, affected_samples: number,
 *   total: number, warnings?: string[], doubtful?: string | null }} Summary
 * @typedef {{ self: number, total: number, self_percent: number, total_percent: number }} Times
 * @typedef {{ arithmetic: string, vector_bits: number | null }} Arithmetic
 * @typedef {Times & { name: string, module: string, inlined: boolean, partly_inlined: boolean,
 *   function?: string, file?: string, line?: number, pid?: number, tid?: number,
 *   loop?: Arithmetic & { address: string, machine_function: string } }} Row
 * @typedef {{ name: string, module: string, kind?: string, language?: string, inlined: boolean,
 *   stitched?: boolean, is_group?: boolean }} Frame
 * @typedef {Summary & { functions: Frame[], more_rows: number,
 *   nodes: Record<"depth" | "function" | "self" | "total", number[]> }} Tree
 * @typedef {Tree & { base_totals: number[], totals: number[], within_noise: boolean[] }} ComparedTree
 * @typedef {Row & { share_percent: number }} Call
 * @typedef {Row & { callers: { name: string, share_percent: number }[], processes: number,
 *   useful: number, spinning: number, idle_spinning: number, threads: number | null,
 *   wall: number | null, gain: number | null, imbalance_percent: number | null }} Region
 * @typedef {{ name: string, module: string, self: number, total: number, base_self: number,
 *   self_change: number, total_change: number, within_noise: boolean }} Change
 * @typedef {{ depth: number, function: string, file: string, line: number, self: number,
 *   total: number, source: string | null }} Line
 * @typedef {{ name: string | null, total: number, values: number[], resident?: number[] }} Series
 * @typedef {Span & { name: string | null, process: string | null, pid: number | null }} OomKill
 * @typedef {{ function: string, module: string, file?: string | null, line?: number | null,
 *   parts?: MachineLoop[] }} Place
 * @typedef {{ address: string, step?: number | null, iterations?: number | null }} MachineLoop
 * @typedef {Times & Place & Record<"intensity" | "gflops" | "gb_per_second" | "threads" | "gain",
 *   number | null> & { bound: string | null }} Rates
 * @typedef {Rates & Arithmetic & { name: string, entries: number | null, trip_count: number | null,
 *   parts: MachineLoop[], reasons: { text: string }[] }} Loop
 * @typedef {{ function: string, reason: string }} Uncounted
 * @typedef {Summary & { rows: Loop[], has_counts: boolean, more_rows: number, notes: string[],
 *   uncounted: Uncounted[] }} Loops
 * @typedef {{ name: string, kind: string, threads: number, value: number }} Roof
 * @typedef {Place & Record<"host_seconds" | "launches" | "trip_count" | "speedup", number | null> &
 *   { name: string, estimate: { seconds: number } | null, bound: string | null,
 *   reason: string | null }} Nest
 * @typedef {{ rank: number, host: string | null, compute: number, mpi: number, other: number,
 *   mpi_percent: number }} Rank
 * @typedef {{ name: string, caller: string | null, file: string | null, line: number | null,
 *   total: number, min: number, mean: number, max: number, max_of: string }} MpiCall
 * @typedef {{ name: string, module: string, total: number, others: number, excess: number }} Excess
 * @typedef {{ name: string | null, unit: string | null, event: string, wait: string | null,
 *   before: number, after: number, value_unit: string, functions: string[],
 *   released_by: string | null, behind: string | null, is_new: boolean, new_binaries: string[],
 *   command: string[] }} Finding
 * @typedef {{ name: string, event: string, events: string[], devices: string[], settled: string | null,
 *   has_history: boolean, has_times: boolean, has_base: boolean, has_counts: boolean,
 *   is_whole_host: boolean }} Source
 * @typedef {{
 *   source: Source,
 *   labels: Summary & { labels: { key: string, values: string[] }[] },
 *   top: Summary & { rows: Row[], more_rows: number, notes: string[] },
 *   flame: Tree,
 *   callers: Summary & { function: Row, callers: Call[], callees: Call[] },
 *   annotate: Summary & { function: Row, lines: Line[], notes: string[],
 *     instructions: (Line & { address: string, text: string })[], context: Record<string, string> },
 *   regions: Summary & { rows: Region[], serial: number },
 *   loops: Loops,
 *   roofline: Loops & { name: string, cpus: number, roofs: Roof[], functions: Rates[] },
 *   offload: Summary & { device: { name: string }, host_seconds: number, device_seconds: number,
 *     total_speedup: number, rows: Nest[], assumptions: string[], uncounted: Uncounted[] },
 *   mpi: Summary & { ranks: Rank[], rows: MpiCall[], excess: Excess[], slowest_rank: number | null,
 *     imbalance_percent: number | null, gain: number | null },
 *   diff: Summary & { base: Summary, scale: string, base_scale: number, rows: Change[],
 *     more_rows: number, trees: Record<"selection" | "base", ComparedTree> },
 *   explain: Summary & { base: Span, events: string[], rows: Finding[], more_rows: number },
 *   timeline: Summary & { first_step: Span | null, offset?: number, series: Series[],
 *     oom_kills?: OomKill[] },
 * }} Answers
 * @typedef {Record<string, string | undefined>} Params
 */

export {};
