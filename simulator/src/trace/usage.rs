//! Traces for reclamation: what services used against their limits, and a day of batch jobs.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use ryarn_common::{Reservation, Size, Usage, Vcores};

use super::{MAX_NUMBER, Row, for_each_row, read_text};
use crate::Error;

const MIB: f64 = (1 << 20) as f64;
/// The latest time in any column, which leaves room for seconds since 1970.
const MAX_SECONDS: f64 = 1e10;
/// The most bytes in one phase of one job (1 PiB).
const MAX_JOB_BYTES: u64 = 1 << 50;

/// The samples of one service, in the order of time.
#[derive(Clone, Debug)]
pub struct Series {
    pub name: String,
    pub samples: Vec<Sample>,
}

/// What was used from `at` until the next sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub at: Duration,
    pub limit: Reservation,
    /// At most the limit.
    pub usage: Usage,
    line: u64,
}

/// A MapReduce job.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub submitted: Duration,
    pub input_bytes: u64,
    pub shuffle_bytes: u64,
    pub output_bytes: u64,
}

impl Row<'_> {
    /// A measurement, which unlike a size often has three decimals.
    fn measured(&self, column: &str, most: f64) -> Result<f64, Error> {
        self.decimal(column, most)?.ok_or_else(|| self.missing(column))
    }

    fn sample(&self) -> Result<Sample, Error> {
        let size = |mib: f64| Size::from_bytes((mib * MIB).round() as u64);
        let vcores = |millis: f64| Vcores::from_millis(millis.round() as u64);
        let limit = Reservation::new(
            size(self.needed("mem_limit_mib")?),
            vcores(self.needed("cpu_limit_milli")?),
        );
        let mut usage = Usage::default();
        usage.memory = size(self.measured("mem_used_mib", MAX_NUMBER)?).min(limit.memory);
        usage.vcores = vcores(self.measured("cpu_used_milli", MAX_NUMBER)?).min(limit.vcores);
        let at = Duration::from_secs_f64(self.measured("t_s", MAX_SECONDS)?);
        Ok(Sample { at, limit, usage, line: self.line })
    }
}

/// Reads `series`, `t_s`, and the limit and the use of CPU and of memory. Rows may be in any order.
pub fn read_usage(path: &Path) -> Result<Vec<Series>, Error> {
    let columns = ["cpu_limit_milli", "cpu_used_milli", "mem_limit_mib", "mem_used_mib", "t_s"];
    let (mut all, mut places) = (Vec::new(), HashMap::new());
    for_each_row(path, &["series"], &columns, |row, name| {
        let place = *places.entry(name.to_owned()).or_insert_with(|| {
            all.push(Series { name: name.into(), samples: Vec::new() });
            all.len() - 1
        });
        row.sample().map(|sample| all[place].samples.push(sample))
    })?;
    for Series { name, samples } in &mut all {
        samples.sort_by_key(|it| it.at);
        if let Some([first, second]) = samples.windows(2).find(|pair| pair[0].at == pair[1].at) {
            return Err(Error(format!(
                "{}:{}: series `{}` has this t_s on line {} too; keep one of the two",
                path.display(),
                second.line,
                name.escape_debug(),
                first.line
            )));
        }
    }
    if all.is_empty() {
        return Err(Error(format!("{} has no samples; add a row for each", path.display())));
    }
    Ok(all)
}

/// A CSV file of `series`, `t_s`, `cpu_milli` and `mem_mib`, from a reservation for each sample.
pub fn reservations_csv(all: &[Series], reservations: &[Vec<Reservation>]) -> Vec<u8> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut write = |row: [&str; 4]| {
        writer.write_record(row).expect("rows of one length can be written to memory");
    };
    write(["series", "t_s", "cpu_milli", "mem_mib"]);
    for (series, reservations) in all.iter().zip(reservations) {
        for (sample, it) in series.samples.iter().zip(reservations) {
            let (cpu, memory) = (it.vcores.millis() as f64, it.memory.bytes() as f64 / MIB);
            let [at, cpu, memory] = [sample.at.as_secs_f64(), cpu, memory].map(|it| it.to_string());
            write([&series.name, &at, &cpu, &memory]);
        }
    }
    writer.into_inner().expect("memory can be flushed")
}

impl Job {
    /// The number of tasks and the bytes of its maps, and of its reducers. A task has 256 MiB.
    pub(crate) fn phases(&self) -> [(u64, u64); 2] {
        const BYTES_PER_TASK: u64 = 256 << 20;
        let reduced =
            if self.shuffle_bytes > 0 { self.shuffle_bytes + self.output_bytes } else { 0 };
        let maps = self.input_bytes.div_ceil(BYTES_PER_TASK).max(1);
        [(maps, self.input_bytes), (reduced.div_ceil(BYTES_PER_TASK), reduced)]
    }

    /// The number of tasks and the bytes of all these jobs.
    pub(crate) fn totals(jobs: &[Self]) -> (f64, f64) {
        let add = |sum: (f64, f64), it: (u64, u64)| (sum.0 + it.0 as f64, sum.1 + it.1 as f64);
        jobs.iter().flat_map(Self::phases).fold((0.0, 0.0), add)
    }
}

/// Reads SWIM's format, which has no header: a job's name, when it is submitted, the gap before it,
/// and its bytes of input, shuffle and output.
pub fn read_jobs(path: &Path) -> Result<Vec<Job>, Error> {
    let job = |line: &str| {
        let words = line.split(['\t', ' ', ',', ';']).filter(|it| !it.is_empty()).skip(1);
        let number = |word: &str| word.parse().ok().filter(|it| *it <= MAX_JOB_BYTES);
        let numbers: Vec<u64> = words.map(number).collect::<Option<_>>()?;
        let [seconds, _, input_bytes, shuffle_bytes, output_bytes] = numbers[..] else {
            return None;
        };
        let submitted = Duration::from_secs(seconds);
        Some(Job { submitted, input_bytes, shuffle_bytes, output_bytes })
    };
    let mut jobs = Vec::new();
    for (line, text) in (1..).zip(read_text(path)?.lines()).filter(|it| !it.1.trim().is_empty()) {
        jobs.push(job(text.trim()).ok_or_else(|| {
            Error(format!(
                "{}:{line}: this is no job; write a name and five whole numbers: its second, the \
                 gap before it, and its bytes of input, shuffle and output",
                path.display()
            ))
        })?);
    }
    if jobs.is_empty() {
        return Err(Error(format!("{} lists no jobs; add a line for each", path.display())));
    }
    jobs.sort_by_key(|it| it.submitted);
    Ok(jobs)
}
