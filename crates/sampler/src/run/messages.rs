//! What other threads tell the loop.

use profiler_sys as sys;

use super::Loop;
use crate::{Configuration, Message, governor::Governor};

impl Loop {
    /// Returns whether a query, or stopping, has begun to wait.
    pub(super) fn handle_messages(&mut self) -> bool {
        let mut is_asked = false;
        while let Ok(message) = self.messages.try_recv() {
            is_asked |= matches!(message, Message::Sync(_) | Message::Stop);
            self.handle(message);
        }
        is_asked
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Sleepers(process, sleepers) => {
                self.readers.end_sleepers(process);
                self.pipeline.add_sleepers(process, sleepers);
            }
            Message::Read(samples, records, cost) => {
                let ((), unwinding) =
                    sys::cpu_nanos_of(|| self.pipeline.add_read(samples, records));
                self.census.add_follow_up(cost + unwinding);
            }
            Message::Surveyed(results, cost) => {
                self.survey.note_cost(cost);
                let time = self.surveying.take().unwrap_or_default();
                for result in results {
                    result.problem.inspect(|problem| {
                        self.health.report("a runtime's records", Some(problem.clone()))
                    });
                    let timed = result.samples.into_iter().map(|mut sample| {
                        sample.header.time = time;
                        sample
                    });
                    self.pipeline.inbox.samples.extend(timed);
                }
            }
            Message::Snapshot(snapshot) => self.pipeline.processes.merge(snapshot),
            Message::Listed { alive, time } => self.pipeline.processes.keep_only(&alive, time),
            Message::Launch(gate) => self.source.launch(gate),
            Message::Scanned(cost) => self.readers.end_scan(cost),
            Message::Sync(done) => self.syncs.push((sys::monotonic_nanos(), done)),
            Message::Configure(Configuration {
                frequency,
                events,
                rules,
                variables,
                cpu_budget,
            }) => {
                if std::mem::replace(&mut self.options.events, events) != events {
                    let now = sys::monotonic_nanos();
                    self.hand_on(now, false);
                    self.choose_events();
                    self.source.stop();
                    self.check_cpus();
                }
                self.pipeline.labeler.variables = variables.into();
                self.pipeline.set_rules(rules);
                self.cpu_budget = Some(cpu_budget);
                let before = self.frequency();
                (self.options.frequency, self.governor) = (frequency, Governor::default());
                self.apply_budget();
                self.apply_frequency(before);
            }
            Message::Stop => {
                self.stop();
                self.is_told_to_stop = true;
            }
        }
    }
}
