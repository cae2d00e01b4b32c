"""The sampler, which fills a history on a schedule, and a module for each thing that it collects."""
