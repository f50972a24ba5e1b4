/* A small collective in one step. Data travels in the same words as the tags, so a word that has
 * arrived is its own signal, and nothing needs a fence. Every member reduces in rank order, and so
 * gets the same bits. */
#ifndef WARPWAY_DETAIL_ONE_SHOT_H
#define WARPWAY_DETAIL_ONE_SHOT_H

#include <warpway/detail/arithmetic.h>
#include <warpway/detail/lane.h>
#include <warpway/detail/walk.h>

WWI_FN wwi_walk wwi_walk_units(ww_scope scope, ww_tile tile) {
    return wwi_walk_start((tile.row_size + 15) / 16, wwi_rank(scope), wwi_width(scope));
}

WWI_FN unsigned wwi_unit_size(const wwi_walk *walk, ww_tile tile) {
    return (unsigned)wwi_least(16, tile.row_size - (walk->column * 16));
}

WWI_FN uint64_t wwi_unit_offset(const wwi_walk *walk, uint64_t pitch) {
    return (walk->row * pitch) + (walk->column * 16);
}

WWI_FN uint32_t wwi_packet_offset(const wwi_walk *walk) {
    return (uint32_t)((walk->row * walk->columns) + walk->column) * WWI_PACKET;
}

/* A first packet goes to every member, even one that is offered nothing. */
WWI_FN void wwi_send_packets(const wwi_turn *turn) {
    const wwi_collective *job = turn->job;
    WWI_ROLLED
    for (wwi_walk walk = wwi_walk_units(turn->scope, job->tile); walk.row < job->tile.rows;
         wwi_walk_on(&walk)) {
        const char *slot = wwi_slot(turn, turn->step, turn->head.rank) + wwi_packet_offset(&walk);
        const char *source = job->source + wwi_unit_offset(&walk, job->tile.source_pitch);
        wwi_unit unit = WWI_ZERO;
        bool has_read = false;
        WWI_ROLLED
        for (int distance = 1; distance <= turn->head.size; distance++) {
            int taker = wwi_rank_after(turn, distance);
            bool offers = wwi_offers(job, turn->head.rank, taker);
            if (offers && (!has_read || job->source_step)) {
                unit = wwi_read_unit(source + (taker * job->source_step),
                                     wwi_unit_size(&walk, job->tile));
                has_read = true;
            }
            if (offers || wwi_packet_offset(&walk) == 0) {
                char *packet = wwi_mapped(turn->pe, wwi_on_member(turn, slot, taker));
                wwi_store_pair(packet, wwi_pair(unit.words[0], wwi_tag(turn, 0)),
                               wwi_pair(unit.words[1], wwi_tag(turn, 1)));
                wwi_store_pair(packet + 16, wwi_pair(unit.words[2], wwi_tag(turn, 2)),
                               wwi_pair(unit.words[3], wwi_tag(turn, 3)));
            }
        }
    }
}

WWI_FN ww_status wwi_await_packet(wwi_unit *unit, const wwi_turn *turn, wwi_patience *patience,
                                  int sender, uint32_t offset) {
    const char *packet = wwi_slot(turn, turn->step, sender) + offset;
    for (uint64_t doom = 0;;
         doom = wwi_idle(turn->pe, patience, turn->job->op, wwi_member(turn, sender))) {
        uint64_t words[4];
        WWI_ROLLED
        for (int polls = 0; polls < WWI_POLLS_PER_LOOK; polls++) {
            wwi_load_pair(&words[0], &words[1], packet);
            wwi_load_pair(&words[2], &words[3], packet + 16);
            uint32_t wrong = 0;
            WWI_UNROLL
            for (int i = 0; i < 4; i++) {
                unit->words[i] = (uint32_t)words[i];
                wrong |= (uint32_t)(words[i] >> 32) ^ wwi_tag(turn, i);
            }
            if (!wrong) {
                return WW_OK;
            }
        }
        bool differs = false;
        WWI_UNROLL
        for (int i = 0; i < 4; i++) {
            differs |=
                wwi_is_of_step(turn, words[i]) && (uint32_t)(words[i] >> 32) != wwi_tag(turn, i);
        }
        if (differs) {
            doom = wwi_fault_word(WWI_MISMATCH, turn->job->op, turn->pe->number,
                                  wwi_member(turn, sender));
        }
        if (doom) {
            return wwi_fail_with(turn->pe, doom);
        }
    }
}

/* A thread writes only units that it has itself sent already, so this works in place. */
WWI_FN ww_status wwi_take_packets(const wwi_turn *turn) {
    wwi_patience patience = WWI_ZERO;
    const wwi_collective *job = turn->job;
    WWI_ROLLED
    for (wwi_walk walk = wwi_walk_units(turn->scope, job->tile); walk.row < job->tile.rows;
         wwi_walk_on(&walk)) {
        char *destination = job->destination + wwi_unit_offset(&walk, job->tile.destination_pitch);
        wwi_total total = WWI_ZERO;
        WWI_ROLLED
        for (int sender = 0; sender < turn->head.size; sender++) {
            bool offers = wwi_offers(job, sender, turn->head.rank);
            wwi_unit unit = WWI_ZERO;
            if (offers || wwi_packet_offset(&walk) == 0) {
                WWI_TRY(wwi_await_packet(&unit, turn, &patience, sender, wwi_packet_offset(&walk)));
            }
            if (wwi_reduces(job->op)) {
                wwi_accumulate(&total, sender, unit, job->dtype, job->reduction);
                offers = offers && sender == turn->head.size - 1;
                unit = offers ? wwi_round(total, job->dtype) : unit;
            }
            if (offers) {
                wwi_write_unit(destination + (sender * job->destination_step),
                               wwi_unit_size(&walk, job->tile), unit);
            }
        }
    }
    return WW_OK;
}

WWI_FN ww_status wwi_one_shot(wwi_turn *turn) {
    turn->step++;
    wwi_send_packets(turn);
    return wwi_verdict(turn->pe, turn->scope, wwi_take_packets(turn));
}

#endif
