using System;
using UnityEngine;

namespace UnityBridge
{
    /// <summary>
    /// Takes the place of DecisionRequester on an <see cref="EpisodeAgent"/>. It counts from the
    /// episode's start, so the first action lasts as long as the others whenever the episode began.
    /// </summary>
    [AddComponentMenu("ML Agents/Episode Decision Requester")]
    [DisallowMultipleComponent]
    [RequireComponent(typeof(EpisodeAgent))]
    public sealed class EpisodeDecisionRequester : MonoBehaviour
    {
        /// <summary>Academy steps from one decision to the next.</summary>
        [Min(1), Tooltip("Academy steps from one decision to the next, counted from the episode's start.")]
        public int DecisionPeriod = 5;

        /// <summary>Whether the last action is repeated on the steps between decisions.</summary>
        [Tooltip("Repeat the last action on the steps between decisions.")]
        public bool TakeActionsBetweenDecisions = true;

        internal int Period => Math.Max(1, DecisionPeriod);

        void OnEnable() => GetComponent<EpisodeAgent>().Requester = this;

        void OnDisable()
        {
            if (TryGetComponent<EpisodeAgent>(out var agent))
            {
                agent.Requester = null;
            }
        }
    }
}
