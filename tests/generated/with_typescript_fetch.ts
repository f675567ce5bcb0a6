// Runs jobs through what openapi-generator wrote to ./generated. The argument is the service's URL.
import { Configuration, DrawsApi, JobsApi } from "./generated";

declare const process: { argv: string[] };

async function main() {
  const configuration = new Configuration({ basePath: process.argv[2] });
  const jobs = new JobsApi(configuration);
  const problem = { model: "rate ~ gamma(2, 1); count ~ poisson(rate)", data: { count: [3, 1, 4, 2] } };
  const { id } = await jobs.submitJob({ jobRequest: { ...problem, seed: 1 } });
  const job = await jobs.readJob({ id, wait: 250 });
  const fit = await jobs.submitJob({ jobRequest: { ...problem, kind: "fit" }, wait: 250 });
  const { mean, mcse } = job.result!.parameters!["rate"];
  const draws = (await new DrawsApi(configuration).readDraws({ id })).draws["rate"];
  const listed = (await jobs.listJobs({})).jobs[0].id === fit.id;
  console.log(JSON.stringify({ status: job.status, mean, mcse, draws, listed, estimate: fit.result!.parameters!["rate"].estimate }));
}

main();
