// `model/rank_listing.py`.

export interface ListedRank {
  key: string;
  rank: number | null;
  label: string;
  place: string;
  figures: Record<string, number | null>;
  oddities: string[];
  is_silent: boolean;
}

export interface ListedRun {
  name: string;
  summary: string;
  findings: string[];
  trouble: string | null;
  columns: Record<string, string>;
  ranks: ListedRank[];
  is_by_place: boolean;
}

export interface ListedTable {
  title: string;
  headings: string[];
  rows: string[][];
  note: string | null;
}

export interface RankListing {
  runs: ListedRun[];
  tables: ListedTable[];
  note: string | null;
  is_stale: boolean;
}
